"""Small pieces of ONNX graph that the translations share. Geometry is float32, and counts int64."""

import math
from typing import Any

from onnxscript import ir, opset18

# onnxscript's annotations describe eager tensors, not the symbolic values of an export.
op: Any = opset18
Value = Any

FLOAT, INT64, BOOL = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.BOOL
_WIDER_THAN_FLOAT = {"DOUBLE", "INT32", "UINT32", "INT64", "UINT64"}


def refuse(what: str, why: str) -> NotImplementedError:
    return NotImplementedError(f"detops cannot export {what} to ONNX: {why}")


def real(value: Value) -> Value:
    return op.Cast(value, to=FLOAT)


def whole(value: Value) -> Value:
    return op.Cast(value, to=INT64)


def geometry(value: Value) -> Value:
    if value.dtype == ir.DataType.DOUBLE:
        raise refuse("float64 data", "these operators are translated in float32")
    return real(value)


def exactly_real(value: Value) -> Value:
    if value.dtype.name in _WIDER_THAN_FLOAT:
        raise refuse(
            f"{value.dtype.name} data", "float32, which runtimes implement, cannot hold it"
        )
    return real(value)


def like_sampled(result: Value, source: Value) -> Value:
    """In the dtype of `source`, unless that is an integer."""
    return op.Cast(result, to=source.dtype) if source.dtype.is_floating_point() else result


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


def columns(rows: Value, count: int = 4) -> list[Value]:
    return [op.Gather(rows, i, axis=-1) for i in range(count)]


def stacked(*parts: Value) -> Value:
    return op.Concat(*(op.Unsqueeze(part, [-1]) for part in parts), axis=-1)


def finite_rows(rows: Value) -> Value:
    return op.Equal(op.ReduceSum(rows - rows, [-1], keepdims=0), 0.0)


def zeroed_unless(keep: Value, rows: Value) -> Value:
    return op.Where(op.Unsqueeze(keep, [-1]), rows, 0.0)


def per_box(flags: Value) -> Value:
    """From [K] to [K, 1, 1, 1]."""
    return op.Unsqueeze(flags, [1, 2, 3])


def blanked(result: Value, present: Value, finite: Value, lost: float = math.nan) -> Value:
    return op.Where(per_box(present), op.Where(per_box(finite), result, lost), 0.0)


def truncated(value: Value) -> Value:
    return op.Sign(value) * op.Floor(op.Abs(value))


def rounded_away(value: Value) -> Value:
    return truncated(value) + truncated((value - truncated(value)) * 2.0)
