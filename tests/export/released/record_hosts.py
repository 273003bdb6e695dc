"""Records pickles of another library's converted modules, each with a call and its result.

    PYTHONPATH=tests python tests/export/released/record_hosts.py VERSION FOLDER HOST

Only 0.2.0 needs such files: since 0.3.0, a converted model pickles as stock.
"""

import io
import sys
import zipfile

import torch
from support import random_boxes, random_rois

import detops_torch


def transformers():
    from transformers_models import inputs_for, tiny_model

    for family in ("DeformableDetr", "DFine", "RTDetrV2", "Mask2Former"):
        model, calls = detops_torch.convert(tiny_model(family)), []
        module = next(m for m in model.modules() if "adapters" in type(m).__module__)
        hook = lambda _, args, kwargs, calls=calls: calls.append((args, kwargs))  # noqa: E731
        with module.register_forward_pre_hook(hook, with_kwargs=True):
            model(**inputs_for(family))
        yield module, "forward", *calls[0]


def mmdet():
    detops_torch.adapters.mmcv.install()
    from mmdet import models
    from mmdet.utils import register_all_modules
    from mmengine import ConfigDict
    from mmengine.structures import InstanceData

    register_all_modules()
    extractor = models.SingleRoIExtractor({"type": "RoIAlign", "output_size": 2}, 2, [4, 8])
    yield extractor, "forward", ([torch.randn(1, 2, 9, 9)] * 2, random_rois(5, 1, 36)), {}
    yield models.losses.FocalLoss(), "forward", (torch.randn(9, 3), torch.randint(4, (9,))), {}
    for kind in (models.FCNMaskHead, models.HTCMaskHead, models.SCNetMaskHead):
        widths = {"in_channels": 2, "conv_out_channels": 2}
        masks = torch.randn(3, 2, 7, 7), random_boxes(3, 20).clamp(0, 20), torch.randint(2, (3,))
        options = {"scale_factor": (1, 1), "ori_shape": (20, 20)}, ConfigDict(mask_thr_binary=0.5)
        head = kind(num_convs=2, num_classes=2, **widths)
        yield head, "_predict_by_feat_single", (*masks, *options), {}
    holder, anchors = torch.nn.Module(), random_boxes(40, 20)
    holder.assigner = models.task_modules.MaxIoUAssigner(0.5, 0.3)
    wanted = InstanceData(bboxes=anchors[:3] + 1, labels=torch.arange(3))
    yield holder, "assigner.assign", (InstanceData(priors=anchors), wanted), {}


def detectron2():
    detops_torch.adapters.detectron2.install()
    from benchmarks.hosts import detectron2 as host

    widths = {"RESNETS.STEM_OUT_CHANNELS": 4, "RESNETS.RES2_OUT_CHANNELS": 4}
    widths |= {"RESNETS.WIDTH_PER_GROUP": 1, "FPN.OUT_CHANNELS": 4, "ROI_BOX_HEAD.FC_DIM": 8}
    widths |= {"ROI_MASK_HEAD.CONV_DIM": 4, "ROI_HEADS.NUM_CLASSES": 3, "RETINANET.NUM_CLASSES": 3}
    options = [part for key, value in widths.items() for part in (f"MODEL.{key}", value)]
    for name in host.MODELS:
        model = host.build(name, (32, 32), *options, "TEST.DETECTIONS_PER_IMAGE", 3)
        yield model, "forward", ([{"image": host.scene((32, 32)).image}],), {}


def ultralytics():
    from ultralytics.nn.modules import SPPF

    yield SPPF(4, 4), "forward", (torch.randn(1, 4, 9, 9),), {}


def result_of(module, method, args, kwargs):
    """Only its tensors, taken out of the library's containers."""

    def tensors(value):
        if isinstance(value, torch.Tensor):
            return [value]
        if not isinstance(value, dict | list | tuple):
            value = getattr(value, "__dict__", ())
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in tensors(part)]

    for name in method.split("."):
        module = getattr(module, name)
    with torch.no_grad():
        return tensors(module(*args, **kwargs))


def main(version, folder, host):
    torch.manual_seed(0)
    with torch.no_grad():
        calls = [(detops_torch.convert(m).eval(), *call) for m, *call in globals()[host]()]
    torch.save([(call, result_of(*call)) for call in calls], file := io.BytesIO())
    source = zipfile.ZipFile(file)
    with zipfile.ZipFile(f"{folder}/{host}-{version}.pt", "x", zipfile.ZIP_DEFLATED) as archive:
        for entry in source.namelist():
            archive.writestr(entry, source.read(entry))


if __name__ == "__main__":
    main(*sys.argv[1:])
