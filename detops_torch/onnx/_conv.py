"""The fused convolution."""

from collections.abc import Sequence

from ._graph import Value, op

__all__ = ["conv2d"]


def conv2d(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    scale: Value | None = None,
    residual: Value | None = None,
    activation: str | None = None,
) -> Value:
    if scale is not None:  # on the weights, where a runtime folds it as a constant
        weight = op.Mul(weight, op.Reshape(op.Cast(scale, to=weight.dtype), [-1, 1, 1, 1]))
    is_batched = input.shape is None or len(input.shape) == 4
    output = op.Conv(
        input if is_batched else op.Unsqueeze(input, [0]),
        weight,
        *([] if bias is None else [op.Cast(bias, to=input.dtype)]),
        strides=[stride[0], stride[-1]],
        pads=[padding[0], padding[-1]] * 2,
        dilations=[dilation[0], dilation[-1]],
        group=groups,
    )
    output = output if is_batched else op.Squeeze(output, [0])
    if residual is not None:
        output = op.Add(output, op.Cast(residual, to=input.dtype))
    if activation == "silu":
        return op.Mul(output, op.Sigmoid(output))
    return op.Relu(output) if activation == "relu" else output
