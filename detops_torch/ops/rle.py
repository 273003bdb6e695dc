"""COCO's run-length encoding of masks. These deal in Python objects, and so do not export."""

import array
import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from ._regions import pair

_Rle = dict[str, Any]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _never_compiled(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Breaks the graph of torch.compile. Disabling it at once would import the compiler."""

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        is_compiling = torch.compiler.is_dynamo_compiling()
        return (torch.compiler.disable(function) if is_compiling else function)(*args, **kwargs)

    return call


def _with_size(texts: list[str], height: int, width: int) -> list[_Rle]:
    return [{"size": [height, width], "counts": text} for text in texts]


@_never_compiled
def encode_rle(masks: Tensor) -> list[_Rle]:
    """COCO's `{"size": [H, W], "counts": str}` for each of the [N, H, W] bool or uint8 masks.

    Examples:
        >>> masks = torch.tensor([[[1, 1], [0, 0]], [[1, 1], [1, 1]]], dtype=torch.uint8)
        >>> encode_rle(masks)
        [{'size': [2, 2], 'counts': '01100'}, {'size': [2, 2], 'counts': '04'}]
    """
    return _with_size(torch.ops.detops._encode_rle(masks), *masks.shape[1:])


@_never_compiled
def paste_masks_rle(
    masks: Tensor,
    boxes: Tensor,
    image_size: int | Sequence[int],
    padding: int = 1,
    threshold: float = 0.5,
) -> list[_Rle]:
    """`encode_rle` of what `paste_masks` gives for these arguments, without holding any image.

    Examples:
        >>> masks, boxes = torch.ones(1, 1, 28, 28), torch.tensor([[1.0, 1, 3, 3]])
        >>> paste_masks_rle(masks, boxes, (4, 4))
        [{'size': [4, 4], 'counts': '0`0'}]
    """
    height, width = map(operator.index, pair(image_size))
    texts = torch.ops.detops._paste_masks_rle(masks, boxes, height, width, padding, threshold)
    return _with_size(texts, height, width)


def _as_integer(value: Any) -> Any:
    """Some writers of JSON give every number a decimal point."""
    return math.floor(value) if isinstance(value, numbers.Real) and value % 1 == 0 else value


def _integers(name: str, values: Any) -> list[int]:
    try:
        listed = values.tolist() if hasattr(values, "tolist") else values
        return array.array("q", [v if type(v) is int else _as_integer(v) for v in listed]).tolist()
    except (TypeError, OverflowError) as error:
        raise ValueError(f"its {name} must be a list of 64-bit integers ({error})") from None


def _parts(rle: Any) -> tuple[list[int], bytes, list[int]]:
    """The size, and the counts either as a text or as a list."""
    if not isinstance(rle, Mapping):
        raise ValueError(f"it is a {type(rle).__name__}, and not a dict")
    for key in ("size", "counts"):
        if key not in rle:
            raise ValueError(f"it has no {key!r}")
    size, counts = _integers("size", rle["size"]), rle["counts"]
    if len(size) != 2:
        raise ValueError(f"its size has {len(size)} numbers, and not a height and a width")
    if isinstance(counts, str):
        return size, counts.encode(errors="surrogatepass"), []
    if isinstance(counts, bytes | bytearray):
        return size, bytes(counts), []
    return size, b"", _integers("counts", counts)


@_never_compiled
def decode_rle(
    rles: Iterable[Mapping[str, Any]], device: torch.device | str | None = None
) -> Tensor:
    """Bool [N, H, W] masks, from COCO's `{"size": [H, W], "counts": ...}` of one size.

    Counts are a compressed str or bytes, or a list of runs. A malformed item raises a ValueError
    that names it, before the masks are allocated. No items give a tensor of [0, 0, 0].

    Examples:
        >>> decode_rle([{"size": [2, 2], "counts": [1, 3]}]).tolist()
        [[[False, True], [True, True]]]
    """
    if isinstance(rles, Mapping):
        raise TypeError("detops::decode_rle: expected a list of RLEs, got one. Pass [rle].")
    size, texts, lists = [0, 0], [], []
    for index, rle in enumerate(rles):
        try:
            own_size, text, runs = _parts(rle)
            if index > 0 and own_size != size:
                raise ValueError(f"its size is {own_size}, but that of item 0 is {size}")
        except ValueError as error:
            raise ValueError(f"detops::decode_rle: item {index} is malformed: {error}") from None
        size = own_size
        texts.append(text)
        lists.append(runs)
    return torch.ops.detops._decode_rle(texts, lists, *size, torch.empty(0, device=device))
