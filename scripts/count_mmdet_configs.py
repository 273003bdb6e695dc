"""Counts the model configs of the installed mmdet whose kernels detops provides."""

import collections
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from mmengine import Config

# The types in mmdet's configs that reach a kernel of mmcv's which detops lacks.
LACKING = {
    "FPN_CARAFE": "CARAFE",
    "carafe": "CARAFE",
    "DeformRoIPoolPack": "deformable RoI pooling",
    "ModulatedDeformRoIPoolPack": "deformable RoI pooling",
    "GARPNHead": "masked convolution",
    "GARetinaHead": "masked convolution",
    "MMSyncBN": "mmcv's SyncBatchNorm",
}


def types_in(part: object) -> Iterator[str]:
    if isinstance(part, dict):
        yield str(part.get("type"))
        part = [*part.values()]
    if isinstance(part, list | tuple):
        for child in part:
            yield from types_in(child)


def main() -> None:
    spec = importlib.util.find_spec("mmdet")
    assert spec and spec.origin, "needs mmdet"
    counts: collections.Counter[str] = collections.Counter()
    for path in sorted(Path(spec.origin).parent.glob(".mim/configs/**/*.py")):
        if "_base_" in path.parts:
            continue
        try:
            model = Config.fromfile(path, import_custom_modules=False).get("model")
        except Exception as error:  # some need another package, or do not load at all
            print(f"{path.name} does not load: {error!r:.100}")
            continue
        if model:
            lacking = sorted({LACKING[name] for name in types_in(model) if name in LACKING})
            counts[", ".join(lacking) or "served"] += 1
    for name, count in counts.most_common():
        print(f"{name}: {count} of {counts.total()} ({count / counts.total():.1%})")


if __name__ == "__main__":
    main()
