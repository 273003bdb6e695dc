"""Which releases of a library an adapter recognises."""

import importlib
import sys
import warnings
from typing import NamedTuple


class Releases(NamedTuple):
    package: str
    known: tuple[str, ...]  # major.minor

    def _version(self) -> str:
        return str(getattr(sys.modules[self.package], "__version__", "(of no version)"))

    def is_known(self) -> bool:
        return ".".join(self._version().partition("+")[0].split(".")[:2]) in self.known

    def check(self) -> bool:
        """`is_known`, with a warning where it is not."""
        if not self.is_known():
            warnings.warn(
                f"detops does not recognise {self.package} {self._version()}, and leaves it as it "
                f"is. It works with {', '.join(self.known)}.",
                stacklevel=3,
            )
        return self.is_known()

    def subclasses(self, needed: str, ours: str) -> list[type]:
        """Those of our module `ours`, once the library's module `needed` has been imported."""
        is_ready = needed in sys.modules and self.is_known()
        return [*importlib.import_module(ours).SUBCLASSES] if is_ready else []
