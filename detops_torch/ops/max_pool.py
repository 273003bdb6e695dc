"""Max pooling, with every attribute of ONNX's MaxPool."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._fx import Leaf
from .._tracing import variables
from ._autograd import Call, backward_of
from ._fake import Checks, acc_dtype, fake_of
from ._module import OperatorModule
from ._regions import BroadcastingList2, empty_maps, is_channels_last, pair
from ._transforms import is_transformed
from ._windows import window_axes

torch.fx.wrap("_max_pool2d")
torch.fx.wrap("_max_pool2d_with_indices")


def max_pool(
    input: Tensor,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window. Padding never wins, and NaN propagates.

    Args:
        input: [N, C] and then one to three spatial axes, of any real dtype.
        kernel_shape: a size per spatial axis.
        strides: 1 by default, unlike torch's.
        pads: every beginning, then every end. They may exceed the kernel; a window with no pixel
            gives -inf, or the lowest integer.
        dilations: 1 by default.
        auto_pad: "NOTSET", "VALID", "SAME_UPPER" or "SAME_LOWER".
        ceil_mode: adds a last, partial window, unless it would start in the end padding.

    Examples:
        >>> maps = torch.arange(16.0).view(1, 1, 4, 4)
        >>> max_pool(maps, [2, 2], strides=[2, 2]).tolist()
        [[[[5.0, 7.0], [13.0, 15.0]]]]
    """
    return torch.ops.detops.max_pool(
        input, variables(kernel_shape), strides, pads, dilations, auto_pad, ceil_mode
    )


def max_pool_with_indices(
    input: Tensor,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    dilations: list[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    storage_order: int = 0,
) -> tuple[Tensor, Tensor]:
    """`max_pool`, and the index of each window's first maximum in the flattened input.

    With `storage_order=1` the spatial part of an index is column-major. No pixel gives -1.

    Examples:
        >>> max_pool_with_indices(torch.tensor([[[3.0, 1, 2]]]), [2])
        (tensor([[[3., 2.]]]), tensor([[[0, 2]]]))
    """
    return torch.ops.detops.max_pool_with_indices(
        input, variables(kernel_shape), strides, pads, dilations, auto_pad, ceil_mode, storage_order
    )


def spatial_pyramid_pool(input: Tensor, kernel_sizes: list[int] = (5, 9, 13)) -> Tensor:  # type: ignore[assignment]
    """[N, C, H, W] `input` and its same-size max pools, joined along the channels.

    This is YOLO's SPP, and with the default sizes also its SPPF. Sizes must be odd.

    Examples:
        >>> spatial_pyramid_pool(torch.rand(1, 256, 20, 20)).shape
        torch.Size([1, 1024, 20, 20])
    """
    return torch.ops.detops.spatial_pyramid_pool(input, kernel_sizes)


class MaxPool(OperatorModule):
    """See `max_pool`."""

    def __init__(
        self,
        kernel_shape: Sequence[int],
        strides: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        auto_pad: str = "NOTSET",
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_shape = list(kernel_shape)
        self.strides = None if strides is None else list(strides)
        self.pads = None if pads is None else list(pads)
        self.dilations = None if dilations is None else list(dilations)
        self.auto_pad = auto_pad
        self.ceil_mode = bool(ceil_mode)

    def forward(self, input: Tensor) -> Tensor:
        return max_pool(
            input,
            self.kernel_shape,
            self.strides,
            self.pads,
            self.dilations,
            self.auto_pad,
            self.ceil_mode,
        )


class SpatialPyramidPool(OperatorModule):
    """See `spatial_pyramid_pool`."""

    def __init__(self, kernel_sizes: Sequence[int] = (5, 9, 13)) -> None:
        super().__init__()
        self.kernel_sizes = list(kernel_sizes)

    def forward(self, input: Tensor) -> Tensor:
        return spatial_pyramid_pool(input, self.kernel_sizes)


_Window = tuple[list[int], list[int], list[int], list[int]]


# Pickled FX graphs call these two by name.
def _max_pool2d(input: Tensor, window: _Window, ceil_mode: bool, training: bool) -> Tensor:
    kernel, strides, pads, dilations = window
    if input.is_quantized:
        return torch.max_pool2d(input, kernel, strides, pads[:2], dilations, ceil_mode)
    batch = input.unsqueeze(0) if input.dim() == 3 else input
    if training and input.requires_grad:  # keep the indices, or backward must find them again
        values = max_pool_with_indices(
            batch, kernel, strides, pads, dilations, "NOTSET", ceil_mode
        )[0]
    else:
        values = max_pool(batch, kernel, strides, pads, dilations, "NOTSET", ceil_mode)
    return values.squeeze(0) if input.dim() == 3 else values


def _max_pool2d_with_indices(input: Tensor, window: _Window, ceil: bool) -> tuple[Tensor, Tensor]:
    kernel, strides, pads, dilations = window
    batch = input.unsqueeze(0) if input.dim() == 3 else input
    values, indices = max_pool_with_indices(batch, kernel, strides, pads, dilations, "NOTSET", ceil)
    indices = indices.fmod(input.size(-2) * input.size(-1))  # torch counts within each plane
    return (values.squeeze(0), indices.squeeze(0)) if input.dim() == 3 else (values, indices)


def _window(
    kernel: BroadcastingList2[int],
    stride: BroadcastingList2[int],
    padding: BroadcastingList2[int],
    dilation: BroadcastingList2[int],
) -> _Window:
    # To torch, no stride means the kernel's size.
    if torch.jit.is_scripting():
        is_given = len(stride) > 0  # type: ignore[arg-type]
    else:
        is_given = len(stride) > 0 if isinstance(stride, (list, tuple)) else stride is not None
    return pair(kernel), pair(stride if is_given else kernel), pair(padding) * 2, pair(dilation)


class MaxPool2d(nn.MaxPool2d, Leaf):
    """torch.nn.MaxPool2d, on detops' kernels wherever they are the faster."""

    # TorchScript infers the type of these results from the constant `return_indices`.
    def _by_torch(self, input: Tensor):  # type: ignore[no-untyped-def]
        return nn.functional.max_pool2d(  # type: ignore[call-overload]
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            ceil_mode=self.ceil_mode,
            return_indices=self.return_indices,
        )

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            # Compilers, exporters and torch.func do more with torch's operator than with ours.
            # On a small map, even asking which is the faster would show.
            if is_transformed(input) or input.numel() <= 4096:
                return self._by_torch(input)
        window = _window(self.kernel_size, self.stride, self.padding, self.dilation)
        if not torch.ops.detops._max_pool_beats_torch(input, window[0], window[1], window[2]):
            return self._by_torch(input)
        if self.return_indices:
            return _max_pool2d_with_indices(input, window, self.ceil_mode)
        else:
            return _max_pool2d(input, window, self.ceil_mode, self.training)


@fake_of("max_pool")
def _max_pool_fake(check: Checks, input: Tensor, *window: Any) -> Tensor:
    check.expect(
        input.dim() == len(window[0]) + 2,
        lambda: f"input with the axes of kernel_shape, got {list(input.shape)}",
    )
    windows = [axis.windows for axis in window_axes(input.shape[2:], *window[:6])]
    return empty_maps(input, [*input.shape[:2], *windows], is_channels_last(input))


@fake_of("max_pool_with_indices")
def _max_pool_with_indices_fake(
    check: Checks, input: Tensor, *window: Any
) -> tuple[Tensor, Tensor]:
    values = _max_pool_fake(check, input, *window)
    return values, empty_maps(values.long(), values.shape, is_channels_last(input))


@fake_of("spatial_pyramid_pool")
def _spatial_pyramid_pool_fake(check: Checks, input: Tensor, kernel_sizes: Sequence[int]) -> Tensor:
    check.maps("input", input)
    batch, channels, height, width = input.shape
    size = batch, (1 + len(kernel_sizes)) * channels, height, width
    return empty_maps(input, size, is_channels_last(input))


@fake_of("_max_pool_backward")
def _max_pool_backward_fake(
    check: Checks, grad: Tensor, indices: Tensor, size: Sequence[int], last: bool, *_: object
) -> Tensor:
    check.expect(grad.dim() == len(size), lambda: f"grad of {len(size)} axes, got {grad.dim()}")
    check.shape("indices", indices, *grad.shape)
    return empty_maps(grad, size, last)


def _input_gradient(input: Tensor, grad: Tensor, *window: Any) -> Tensor:
    _, indices = torch.ops.detops.max_pool_with_indices(input.detach(), *window)
    layout = input.shape, is_channels_last(input)
    return torch.ops.detops._max_pool_backward(grad, indices, *layout, *window)


def _attributes(call: Call) -> tuple[Any, ...]:
    return call.kernel_shape, call.strides, call.pads, call.dilations, call.auto_pad, call.ceil_mode


@backward_of("max_pool")
def _max_pool_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": _input_gradient(call.input, grad, *_attributes(call))}


@backward_of(
    "max_pool_with_indices",
    layout_only=lambda call: [] if call.storage_order else ["input"],
    keeps_indices=True,
)
def _max_pool_with_indices_backward(
    call: Call, grad: Tensor, grad_indices: None
) -> dict[str, Tensor]:
    if call.storage_order:
        return {"input": _input_gradient(call.input, grad, *_attributes(call))}
    layout = call.input.shape, call.input.channels_last
    return {
        "input": torch.ops.detops._max_pool_backward(
            grad, call.indices, *layout, *_attributes(call)
        )
    }


@backward_of("spatial_pyramid_pool")
def _spatial_pyramid_pool_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    wide = grad.to(acc_dtype(grad))
    total, *by_pool = wide.tensor_split(1 + len(call.kernel_sizes), 1)
    for size, part in zip(call.kernel_sizes, by_pool):
        window = [size, size], None, [size // 2] * 4, None, "NOTSET", False
        total = _input_gradient(call.input, part, *window) + total
    return {"input": total.to(grad.dtype)}


@backward_of("_max_pool_backward", layout_only=["grad"])
def _max_pool_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    # The index -1 picks the zero at the end.
    return {"grad": nn.functional.pad(grad.reshape(-1), (0, 1))[call.indices]}
