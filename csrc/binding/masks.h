// Binary masks as kernels take them.
#pragma once

#include "binding/checks.h"
#include "core/packed_masks.h"

namespace detops {

// [N, H, W].
void check_mask_sizes(const Checks& check, const char* name, const at::Tensor& masks);

// The same, of bool or uint8.
void check_masks(const Checks& check, const char* name, const at::Tensor& masks);

void check_rle_size(const Checks& check, const char* name, int64_t height, int64_t width);

// Whether the masks are stored column by column, as pycocotools decodes them. Kernels can then read
// their transposes without a copy.
bool is_column_major(const at::Tensor& masks);

// `masks` must be contiguous, and have passed check_masks.
ByteMasks byte_masks_of(const at::Tensor& masks, bool zeroed = false);

// Checked masks at one bit a pixel.
struct Packing {
  explicit Packing(const at::Tensor& bytes);

  at::Tensor words, boxes;  // `boxes` is [N, 6], with a MaskBox in each row
  PackedMasks masks;
};

}  // namespace detops
