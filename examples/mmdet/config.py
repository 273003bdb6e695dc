# A small Mask R-CNN that learns the shapes of draw_shapes.py in about a minute on a CPU.
# Nothing here knows of detops.

_base_ = ["mmdet::_base_/models/mask-rcnn_r50_fpn.py", "mmdet::_base_/default_runtime.py"]

_width = 32
_extractor = {"out_channels": _width}
model = {
    "backbone": {
        "depth": 18,
        "base_channels": 16,
        "stem_channels": 16,
        "frozen_stages": -1,
        "norm_eval": False,
        "init_cfg": None,
    },
    "neck": {"in_channels": [16, 32, 64, 128], "out_channels": _width},
    "rpn_head": {"in_channels": _width, "feat_channels": _width},
    "roi_head": {
        "bbox_roi_extractor": _extractor,
        "mask_roi_extractor": _extractor,
        "bbox_head": {"in_channels": _width, "fc_out_channels": 128, "num_classes": 2},
        "mask_head": {"in_channels": _width, "conv_out_channels": _width, "num_classes": 2},
    },
    "train_cfg": {"rpn_proposal": {"max_per_img": 100}, "rcnn": {"sampler": {"num": 32}}},
    "test_cfg": {"rpn": {"max_per_img": 100}},
}

_dataset = {
    "type": "CocoDataset",
    "data_root": "shapes",
    "data_prefix": {"img": ""},
    "metainfo": {"classes": ("disc", "square")},
    "pipeline": [
        {"type": "LoadImageFromFile"},
        {"type": "LoadAnnotations", "with_mask": True},
        {"type": "Resize", "scale_factor": 1.0},
        {"type": "PackDetInputs"},
    ],
}
train_dataloader = {
    "batch_size": 4,
    "num_workers": 1,
    "sampler": {"type": "DefaultSampler"},
    "dataset": {**_dataset, "ann_file": "train.json"},
}
val_dataloader = test_dataloader = {
    "sampler": {"type": "DefaultSampler", "shuffle": False},
    "dataset": {**_dataset, "ann_file": "val.json", "test_mode": True},
}
val_evaluator = test_evaluator = {
    "type": "CocoMetric",
    "ann_file": "shapes/val.json",
    "metric": ["bbox", "segm"],
}

train_cfg = {"type": "EpochBasedTrainLoop", "max_epochs": 5}
val_cfg, test_cfg = {"type": "ValLoop"}, {"type": "TestLoop"}
optim_wrapper = {"optimizer": {"type": "AdamW", "lr": 2e-3}}
param_scheduler = [{"type": "MultiStepLR", "milestones": [4]}]
randomness = {"seed": 0}
