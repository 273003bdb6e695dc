"""Keeps boxes and scores in float32 when a model runs in half precision."""

import torch
from torch import Tensor


def at_least_float32(values: Tensor) -> Tensor:
    """Widens half precision. In bfloat16, a coordinate near 1,000 moves in steps of four pixels."""
    return values.float() if values.dtype in [torch.float16, torch.bfloat16] else values


def all_at_least_float32(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    # A head of the user's may add entries of any type.
    return {
        name: at_least_float32(values) if isinstance(values, Tensor) else values
        for name, values in outputs.items()
    }


def in_model_dtype(boxes: list[Tensor], like: Tensor) -> list[Tensor]:
    """With half-precision weights and no autocast, a stock pooler needs boxes of that dtype."""
    if like.dtype in [torch.float16, torch.bfloat16]:
        return [image_boxes.to(like.dtype) for image_boxes in boxes]
    return boxes
