"""One module per family: its functions, modules, fake kernels and backward functions.

Some modules have the name of their main function, as `nms` does. Calling one calls that function,
so `from detops_torch.ops import nms` works as it does in torchvision, and pickles still find their
classes in the module. TorchScript and torch.compile need the function itself, from `detops_torch`.
"""

import importlib
import inspect
import sys
from types import ModuleType
from typing import Any

_PACKAGE = __name__.rpartition(".")[0]


class _CallableModule(ModuleType):
    @property
    def _function(self) -> Any:
        return getattr(self, self.__name__.rpartition(".")[2])

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a model which holds one can be copied and pickled, as with a function."""
        return importlib.import_module, (self.__name__,)


def _publish(names: list[str]) -> None:
    """Makes each of the package's public operators and modules available here too."""
    for name in names:
        member = getattr(sys.modules[_PACKAGE], name)
        if isinstance(globals().get(name), ModuleType):
            globals()[name].__class__ = _CallableModule
        elif getattr(member, "__module__", "").startswith(__name__):
            globals()[name] = member


def __getattr__(name: str) -> Any:
    # It subclasses torchvision's, which is imported only for those who ask.
    if name != "MultiScaleRoIAlign":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(sys.modules[_PACKAGE], name)
