"""Small pieces of ONNX graph that the translations share. Geometry is float32, and counts int64."""

import contextlib
import contextvars
import importlib
import math
from collections.abc import Iterator
from typing import Any

import numpy
from onnx import TensorProto, helper

# Either exporter's symbolic value.
Value = Any

FLOAT, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE
INT64, BOOL = TensorProto.INT64, TensorProto.BOOL
LARGEST = float(numpy.finfo(numpy.float32).max)
NO_ROTATION = "no standard operator takes rotated boxes"
_WIDER_THAN_FLOAT = {"DOUBLE", "INT32", "UINT32", "INT64", "UINT64"}

_BUILDER: contextvars.ContextVar[Any] = contextvars.ContextVar("builder", default=None)


class _Operators:
    """The operators of opset 18: onnxscript's, or `_legacy`'s under the older exporter."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_BUILDER.get() or importlib.import_module("onnxscript").opset18, name)


op: Any = _Operators()


@contextlib.contextmanager
def building_with(builder: Any) -> Iterator[None]:
    token = _BUILDER.set(builder)
    try:
        yield
    finally:
        _BUILDER.reset(token)


def target_opset() -> int:
    """The opset of the graph being built."""
    if builder := _BUILDER.get():
        return builder.graph.opset
    return importlib.import_module("onnxscript.evaluator").default().opset.version


def of_opset(first: int, name: str) -> Any:
    """An operator that ONNX has only from the opset `first` on."""
    if target_opset() < first:
        raise refuse(name, f"it needs opset {first} or later, got {target_opset()}")
    operators = _BUILDER.get() or getattr(
        importlib.import_module("onnxscript"), f"opset{max(first, 18)}"
    )
    return getattr(operators, name)


def dtype_name(value: Value) -> str:
    return TensorProto.DataType.Name(int(value.dtype))


def is_floating(value: Value) -> bool:
    return dtype_name(value) in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")


def array_of(literal: Any, dtype: int) -> numpy.ndarray:
    return numpy.array(literal, helper.tensor_dtype_to_np_dtype(int(dtype)))


def refuse(what: str, why: str) -> NotImplementedError:
    return NotImplementedError(f"detops cannot export {what} to ONNX: {why}")


def to_float32(value: Value) -> Value:
    return op.Cast(value, to=FLOAT)


def to_int64(value: Value) -> Value:
    return op.Cast(value, to=INT64)


def geometry(value: Value) -> Value:
    if value.dtype == DOUBLE:
        raise refuse("float64 data", "these operators are translated in float32")
    return to_float32(value)


def to_float32_exactly(value: Value) -> Value:
    if dtype_name(value) in _WIDER_THAN_FLOAT:
        raise refuse(
            f"{dtype_name(value)} data", "float32, which runtimes implement, cannot hold it"
        )
    return to_float32(value)


def like_sampled(result: Value, source: Value) -> Value:
    """In the dtype of `source`, unless that is an integer."""
    return op.Cast(result, to=source.dtype) if is_floating(source) else result


def scalar(size: Value | int) -> Value:
    return op.Constant(value_int=size) if isinstance(size, int) else op.Squeeze(size)


def size_of(value: Value, axis: int) -> Value:
    return op.Gather(op.Shape(value), axis)


def shape_of(*sizes: Value | int) -> Value:
    return op.Concat(*(op.Reshape(scalar(size), [1]) for size in sizes), axis=0)


def reshaped(value: Value, *sizes: Value | int) -> Value:
    return op.Reshape(value, shape_of(*sizes), allowzero=1)


def count_to(end: Value | int) -> Value:
    return op.Range(0, scalar(end), 1)


def checked_index(index: Value, count: Value | int) -> Value:
    """`index` again, by a Gather that runtimes refuse unless it lies from 0 to `count` - 1."""
    return op.Gather(count_to(count), op.Where(index < 0, scalar(count), index))


def columns(rows: Value, count: int = 4) -> list[Value]:
    return [op.Gather(rows, i, axis=-1) for i in range(count)]


def stacked(*parts: Value) -> Value:
    return op.Concat(*(op.Unsqueeze(part, [-1]) for part in parts), axis=-1)


def float_range(count: Value) -> Value:
    return to_float32(count_to(count))


def indices_of(flags: Value) -> Value:
    """The set flags of a 1-D tensor. TensorRT has NonZero, but no Compress."""
    return op.Reshape(op.NonZero(flags), [-1])


def finite_rows(rows: Value) -> Value:
    return op.Equal(op.ReduceSum(rows - rows, [-1], keepdims=0), 0.0)


def zeroed_unless(keep: Value, rows: Value) -> Value:
    return op.Where(op.Unsqueeze(keep, [-1]), rows, 0.0)


def per_box(flags: Value) -> Value:
    """From [K] to [K, 1, 1, 1]."""
    return op.Unsqueeze(flags, [1, 2, 3])


def mask_invalid_rows(
    result: Value, present: Value, finite: Value, lost: float = math.nan
) -> Value:
    return op.Where(per_box(present), op.Where(per_box(finite), result, lost), 0.0)


def truncated(value: Value) -> Value:
    return op.Sign(value) * op.Floor(op.Abs(value))


def rounded_away(value: Value) -> Value:
    return truncated(value) + truncated((value - truncated(value)) * 2.0)
