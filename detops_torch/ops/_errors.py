"""The type of error that programs written for torchvision expect of a bad option."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class ArgumentError(ValueError, RuntimeError):
    """Both a ValueError, as torchvision raises, and a RuntimeError, as our other checks raise."""


def raises_value_errors(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Turns the operator's own errors into ArgumentError, which its C++ checks cannot raise."""

    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            if str(error).startswith(f"detops::{function.__name__}"):
                raise ArgumentError(*error.args) from None
            raise

    # torch.compile limits how often one code object is compiled, so each function gets its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    vars(call)["__prepare_scriptable__"] = lambda: function
    return functools.update_wrapper(call, function)
