"""The table of the libraries that detops speeds up. It needs no torch, so `run` can read it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class Host(NamedTuple):
    # Overrides in torch's dispatcher, as (the library that defines the operator, our name for it).
    kernels: tuple[tuple[str, str], ...] = ()
    # From a module of the host to the one of ours that declares its extension, functions or steps.
    modules: Mapping[str, str] = {}
    # From an extension to the module of ours that stands in for it, if it is absent or broken.
    extensions: Mapping[str, str] = {}
    # The releases, as major.minor, whose modules ours can import. None stands for any.
    versions: tuple[str, ...] | None = None
    # Where one of its models keeps a copy of its network, outside the tree of its modules.
    copy: str = ""
    # Whether it cannot run at all without its extension. If so, even an unknown release gets our
    # stand-in, which is declared by the module that `modules` lists for the top-level package.
    needs_extension: bool = False
    # Whether it is switched on only for those who name it in `include`.
    is_optional: bool = False


_NMS, _ROI_ALIGN = ("torchvision", "nms"), ("torchvision", "roi_align")

HOSTS = {
    "torch": Host(kernels=(("torch", "conv2d"), ("torch", "max_pool"))),
    "torchvision": Host(
        kernels=(_NMS, _ROI_ALIGN, ("torchvision", "deform_conv2d")),
        modules={"torchvision": "adapters.torchvision"},
    ),
    "transformers": Host(modules={"transformers.models.*.modeling_*": "adapters.transformers"}),
    "timm": Host(modules={"timm.models.resnet": "adapters.timm"}),
    "mmengine": Host(modules={"mmengine": "adapters.mmengine"}),
    "mmcv": Host(
        modules={
            "mmcv": "adapters.mmcv._kernels",
            "mmcv.cnn": "adapters.mmcv._blocks",
            "mmcv.ops": "adapters.mmcv._functions",
        },
        versions=("2.0", "2.1", "2.2", "2.3"),
        needs_extension=True,
    ),
    "mmdet": Host(
        modules={"mmdet.models": "adapters.mmdet"},
        versions=("3.0", "3.1", "3.2", "3.3", "3.4", "3.5"),
    ),
    "detectron2": Host(
        kernels=(_NMS, _ROI_ALIGN),
        modules={
            "detectron2": "adapters.detectron2._extension",
            "detectron2.layers": "adapters.detectron2._layers",
            "detectron2.modeling.backbone": "adapters.detectron2._blocks",
            "detectron2.modeling.meta_arch": "adapters.detectron2._heads",
            "detectron2.modeling": "adapters.detectron2.models",
        },
        versions=("0.6",),
        needs_extension=True,
    ),
    "ultralytics": Host(
        kernels=(_NMS,),
        modules={
            "ultralytics.utils.ops": "adapters.ultralytics._masks",
            "ultralytics.nn.modules.utils": "adapters._attention",
            "ultralytics.nn.modules": "adapters.ultralytics.models",
        },
        versions=("8.4",),
        copy="predictor.model.model",
    ),
    "MultiScaleDeformableAttention": Host(
        extensions={"MultiScaleDeformableAttention": "adapters.research.attention"}
    ),
    "groundingdino": Host(
        extensions={"groundingdino._C": "adapters.research.attention"},
        modules={"groundingdino.models.GroundingDINO.ms_deform_attn": "adapters._attention"},
    ),
    "DCNv3": Host(extensions={"DCNv3": "adapters.research.dcn_v3"}),
    # Many projects call their extension `_ext`.
    "DCNv2": Host(extensions={"_ext": "adapters.research.dcn_v2"}, is_optional=True),
}


def hosts_to_switch(include: Collection[str]) -> list[str]:
    return [name for name, host in HOSTS.items() if not host.is_optional or name in include]
