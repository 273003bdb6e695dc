"""A tiny random model of each transformers family that has deformable attention."""

import torch
import transformers as tf

STAGES = ["stage1", "stage2", "stage3", "stage4"]
WIDTHS = [16, 32, 64, 128]
DECODER = {"d_model": 32, "decoder_layers": 2, "decoder_ffn_dim": 32, "num_queries": 8}
DETR = DECODER | {"encoder_layers": 1, "encoder_ffn_dim": 32}
DETR |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
HYBRID = DETR | {"encoder_hidden_dim": 32, "encoder_in_channels": WIDTHS[1:]}
HYBRID |= {"decoder_in_channels": [32] * 3, "num_denoising": 4}
PIXEL_DECODER = {"hidden_dim": 32, "encoder_feedforward_dim": 32, "encoder_layers": 1}
PIXEL_DECODER |= {"decoder_layers": 3, "num_attention_heads": 2, "dim_feedforward": 32}
PIXEL_DECODER |= {"num_queries": 8, "train_num_points": 50}
TEXT = {"vocab_size": 1100, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT |= {"intermediate_size": 16}
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64}
VIT |= {"patch_size": 8, "num_windows": 4, "out_indices": [1, 2]}
GROUPED = DECODER | {"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2}
GROUPED |= {"group_detr": 2}


def resnet(first):
    sizes = {"embedding_size": 8, "hidden_sizes": WIDTHS, "depths": [1] * 4}
    return {"backbone_config": tf.ResNetConfig(**sizes, out_features=STAGES[first:])}


def swin():
    sizes = {"embed_dim": 16, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2}
    return {"backbone_config": tf.SwinConfig(**sizes, image_size=64, out_features=STAGES[1:])}


def omdet():
    sizes = {"text_projection_in_dim": 16, "text_projection_out_dim": 16, "class_embed_dim": 16}
    sizes |= {"task_encoder_hidden_dim": 16, "encoder_hidden_dim": 32, "decoder_hidden_dim": 32}
    sizes |= {"vision_features_channels": [32] * 3, "encoder_in_channels": WIDTHS[1:]}
    sizes |= {"encoder_dim_feedforward": 32, "decoder_dim_feedforward": 32, "d_model": 32}
    sizes |= {"decoder_num_layers": 2, "num_queries": 8, "image_size": 64}
    sizes |= {"apply_layernorm_after_vision_backbone": False}
    return (
        sizes | swin() | {"text_config": tf.CLIPTextConfig(**TEXT, bos_token_id=0, eos_token_id=1)}
    )


def layout(first):
    masks = {"mask_feature_channels": [8, 8], "x4_feat_dim": WIDTHS[0], "num_prototypes": 8}
    return HYBRID | resnet(first) | masks | {"global_pointer_head_size": 8, "hidden_size": 32}


CONFIGS = {
    "DeformableDetr": lambda: DETR | resnet(1),
    "GroundingDino": lambda: DETR | swin() | {"text_config": tf.BertConfig(**TEXT)},
    "MMGroundingDino": lambda: DETR | swin() | {"text_config": tf.BertConfig(**TEXT)},
    "LwDetr": lambda: (
        GROUPED | {"backbone_config": tf.LwDetrViTConfig(**VIT), "projector_scale_factors": [1.0]}
    ),
    "RfDetr": lambda: GROUPED | {"backbone_config": tf.RfDetrDinov2Config(**VIT)},
    "OmDetTurbo": omdet,
    "PPDocLayoutV2": lambda: (
        HYBRID
        | resnet(1)
        | {"class_thresholds": [0.0] * 3, "class_order": [0, 1, 2]}
        | {"reading_order_config": {"num_hidden_layers": 1, "intermediate_size": 16}}
    ),
    "PPDocLayoutV3": lambda: layout(0),
    "PPDocLayoutV4": lambda: layout(1),
    "RTDetr": lambda: HYBRID | resnet(1),
    "RTDetrV2": lambda: HYBRID | resnet(1),
    "DFine": lambda: HYBRID | resnet(1) | {"decoder_n_points": [3, 6, 3]},
    "Deimv2": lambda: HYBRID | resnet(1),
    "Mask2Former": lambda: (
        PIXEL_DECODER | resnet(0) | {"feature_size": 32, "mask_feature_size": 32}
    ),
    "OneFormer": lambda: PIXEL_DECODER | resnet(0) | {"conv_dim": 32, "mask_dim": 32},
}
SEGMENTING = ("Mask2Former", "OneFormer")
# transformers has no loss for these, or as for OneFormer, only with a text encoder.
WITHOUT_LOSS = ("OmDetTurbo", "PPDocLayoutV2", "PPDocLayoutV3", "PPDocLayoutV4", "OneFormer")


def tiny_model(family, **changes):
    """Perturbed, since the layers that give offsets and weights start at zero."""
    torch.manual_seed(0)
    config = getattr(tf, f"{family}Config")(**CONFIGS[family]() | changes, num_labels=3)
    task = "UniversalSegmentation" if family in SEGMENTING else "ObjectDetection"
    model = getattr(tf, f"{family}For{task}")(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return model


def inputs_for(family, labelled=False):
    inputs = {"pixel_values": torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))}
    words = torch.tensor([[101, 7, 1012, 9, 1012, 102]] * 2)
    if "GroundingDino" in family:
        inputs["input_ids"] = words
    if family == "OneFormer":
        inputs["task_inputs"] = torch.ones(2, 77)
    if family == "OmDetTurbo":
        inputs["classes_structure"] = torch.tensor([1, 1])
        for kind in ("classes", "tasks"):
            inputs |= {f"{kind}_input_ids": words, f"{kind}_attention_mask": torch.ones_like(words)}
    if not labelled or family in WITHOUT_LOSS:
        return inputs
    classes, boxes = (
        torch.tensor([0, 1]),
        torch.tensor([[0.3, 0.4, 0.2, 0.3], [0.6, 0.5, 0.5, 0.2]]),
    )
    if family in SEGMENTING:
        masks = (inputs["pixel_values"][0, :2] > 0.5).float()
        return inputs | {"mask_labels": [masks] * 2, "class_labels": [classes] * 2}
    return inputs | {"labels": [{"class_labels": classes, "boxes": boxes}] * 2}
