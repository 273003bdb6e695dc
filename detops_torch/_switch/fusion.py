"""Steps that run a convolution, its norm, a residual and an activation as one `conv2d`.

Such a step skips the calls of those layers, so it is taken only for torch's plain ones that no hook
watches. A norm of torch's that cannot be folded into a scale and a bias runs as its own module.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._source import function_from
from .._tracing import exporting_to_onnx
from ..ops._regions import pair
from ..ops.max_pool import max_pool
from .conditions import doubt_about_code, functions, imported, is_watched, package_of
from .hosts import HOSTS
from .rule import Need
from .scripting import Constant
from .steps import SUBCLASSES, Step

_ACTIVATIONS: dict[type, str | None] = {nn.ReLU: "relu", nn.SiLU: "silu", nn.Identity: None}
_WITH_NORMS: dict[type, list["Fusion"]] = {}  # of each class with steps
_NOT_PLAIN = "since its layers have hooks, or are not of a kind that detops fuses"
_TORCHS_LAYERS = (
    functions(nn, "Conv2d.forward", "Conv2d._conv_forward", "ReLU.forward", "SiLU.forward"),
    functions(functional, "relu", "silu", "batch_norm"),
    imported(functional, "conv2d", torch.conv2d),
)


def is_plain(layer: object, cls: type) -> bool:
    return type(layer) is cls and not is_watched(layer)  # type: ignore[arg-type]


def is_skippable(layer: Any, host: str) -> bool:
    """Whether calling `layer`, of a host's class or our subclass of it, runs only known code."""
    cls, base = type(layer), type(layer).__bases__[0]
    stock: Any = base if SUBCLASSES.get(base) is cls else cls
    return not is_watched(layer) and not doubt_about_code(stock.forward, host, "forward")


def has_plain_window(conv: Any) -> bool:
    return conv.padding_mode == "zeros" and not isinstance(conv.padding, str)


def are_plain_convs(*layers: Any) -> bool:
    return all(is_plain(layer, nn.Conv2d) and has_plain_window(layer) for layer in layers)


def is_plain_block(block: Any, activations: Iterable[str] = ("relu",)) -> bool:
    """Whether a ResNet block of torchvision, timm or mmdet has only layers that we can fuse."""
    convs = [block._modules[name] for name in ("conv1", "conv2", "conv3") if name in block._modules]
    shortcut = block.downsample
    if shortcut is not None and not (is_plain(shortcut, nn.Sequential) and len(shortcut) == 2):
        return False
    convs += [] if shortcut is None else [shortcut[0]]
    rectifies = all(is_plain(getattr(block, name), nn.ReLU) for name in activations)
    return rectifies and are_plain_convs(*convs)


def is_fusable_activation(layer: Any) -> bool:
    return type(layer) in _ACTIVATIONS and not is_watched(layer)


def activation_of(layer: Any) -> str | None:
    return _ACTIVATIONS.get(type(layer))


def _is_batch_norm(cls: type) -> bool:
    """mmengine's two kinds differ from torch's only in how they check the input's dimensions."""
    if package_of(cls) == "mmengine":
        return cls.__name__ in ("SyncBatchNorm", "_BatchNormXd")
    return cls in (nn.BatchNorm2d, nn.SyncBatchNorm)


def is_foldable(norm: Any) -> bool:
    """Whether it is a scale and a bias for each channel, at least in eval mode."""
    cls, package = type(norm), package_of(type(norm))
    if _is_batch_norm(cls):
        package = "torch"
        is_affine = norm.affine and norm.bias is not None and norm.running_var is not None
    else:
        is_affine = cls.__name__.endswith("FrozenBatchNorm2d") and package in HOSTS
    return is_affine and is_skippable(norm, package) and norm.weight.dtype == torch.float32


def gives_private_maps(norm: Any) -> bool:
    """Whether no hook or patch can keep the norm's result, so that we may change it in place."""
    is_torchs = _is_batch_norm(type(norm)) or type(norm) is nn.GroupNorm
    return is_skippable(norm, "torch") if is_torchs else is_foldable(norm)


def folded(
    bias: Tensor | None, weight: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """The scale and bias of a convolution with this `bias` and the norm after it."""
    scale = weight * (variance + eps).rsqrt()
    return scale, shift - (mean if bias is None else mean - bias) * scale


def finished(x: Tensor, residual: Tensor | None, activation: str | None) -> Tensor:
    """Applies the residual and the activation. It may change `x`; see `gives_private_maps`."""
    if residual is not None:
        x += residual
    if activation is not None:
        x = x.relu_() if activation == "relu" else functional.silu(x)
    return x


def pooled(x: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    """torch's max_pool2d, but without the indices where no gradient needs them."""
    if x.requires_grad or not x.is_cpu or not x.is_contiguous() or x.dim() != 4:
        return functional.max_pool2d(x, kernel, stride, padding)
    return max_pool(x, pair(kernel), pair(stride), [padding] * 4)


# TorchScript passes no module to a function, so each place in a block gets a method of its own. It
# compiles only the branch that a constant or a `hasattr` selects.
_HEAD = """\
def {name}(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
    conv = {conv}
    activation = self.{name}_activation
    weight, bias = conv.weight, conv.bias
    window = conv.stride, conv.padding, conv.dilation, conv.groups
"""
_WITH_NORM = """\
    if self.{name}_folds:
        norm = {norm}
        is_live = False
        if hasattr(norm, "momentum"):  # a batch norm, which uses the batch while it trains
            is_live = norm.training
        if not is_live:
            eps = 1e-5  # transformers' frozen norms have it in their code
            if hasattr(norm, "eps"):
                eps = norm.eps
            statistics = norm.running_mean, norm.running_var, eps
            scale, shift = folded(bias, norm.weight, norm.bias, *statistics)
            return torch.ops.detops.conv2d(x, weight, shift, *window, scale, residual, activation)
    if self.{name}_has_norm:
        x = torch.ops.detops.conv2d(x, weight, bias, *window)
        return finished({norm}(x), residual, activation)
"""
_TAIL = """\
    return torch.ops.detops.conv2d(x, weight, bias, *window, None, residual, activation)
"""


class Fusion:
    """Declares a method `(x, residual=None)` of a class with steps.

    Args:
        conv, norm: expressions that find those layers from `self`.
        activation: its name, or a function that takes the module and returns the name.
        has_norm: a function that says whether a module has the norm. By default, all do.
    """

    def __init__(
        self,
        conv: str,
        norm: str = "",
        activation: str | Callable[[Any], str | None] | None = None,
        has_norm: Callable[[Any], bool] | None = None,
    ) -> None:
        self.conv, self.norm = conv, norm
        self.activation = activation if callable(activation) else lambda _: activation
        self.has_norm = has_norm or (lambda _: True)

    def __set_name__(self, owner: Any, name: str) -> None:
        label = f"{owner.__module__}.{owner.__name__}.{name}"
        template = _HEAD + _WITH_NORM * bool(self.norm) + _TAIL
        source = template.format(name=name, conv=self.conv, norm=self.norm)
        setattr(owner, name, function_from(source, label, globals()))
        setattr(owner, f"{name}_activation", Constant(self.activation))
        if self.norm:
            find = function_from(
                f"def find(self): return {self.norm}\n", f"{label}.norm", globals()
            )
            folds = Constant(lambda module: self.has_norm(module) and is_foldable(find(module)))
            setattr(owner, f"{name}_has_norm", Constant(self.has_norm))
            setattr(owner, f"{name}_folds", folds)
            self.find_norm = find
            _WITH_NORMS.setdefault(owner, []).append(self)

    def fits(self, module: Any) -> bool:
        is_finished = self.has_norm(module) and self.activation(module) is not None
        return not is_finished or gives_private_maps(self.find_norm(module))

    if TYPE_CHECKING:

        def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor: ...


SHORTCUT = Fusion(
    "self.downsample[0]", "self.downsample[1]", has_norm=lambda block: block.downsample is not None
)


class FusedStep(Step):
    def __init__(
        self,
        host: str,
        fits: Callable[[Any], bool],
        needs: tuple[Need, ...],
        ours: Any,
        **options: bool,
    ) -> None:
        super().__init__(host, ("conv2d", *_TORCHS_LAYERS, *needs), ours, **options)
        self.fits = fits

    def misfit(self, module: Any, args: tuple[Any, ...]) -> str:
        """Without `args`, as for a script, the module's weights say where it runs."""
        maps = args[0] if args else next(module.parameters(), None)
        maps = [*maps.values()] if isinstance(maps, dict) else maps
        maps = maps[0] if isinstance(maps, list | tuple) and maps else maps
        if not isinstance(maps, Tensor) or not maps.is_cpu or maps.dtype != torch.float32:
            return "since detops fuses layers only in float32 on the CPU"
        if torch.is_autocast_enabled("cpu") or exporting_to_onnx():
            return "under autocast or an ONNX exporter"
        fits = self.fits(module) and all(
            fusion.fits(module) for fusion in _WITH_NORMS.get(self.owner, ())
        )
        return "" if fits else _NOT_PLAIN


def fused_step(
    host: str, fits: Callable[[Any], bool], *needs: Need, **options: bool
) -> Callable[[Any], Any]:
    """Like `step`, for a method that skips calls of layers. `fits(module)` says whether it may."""
    return lambda ours: FusedStep(host, fits, needs, ours, **options)
