#include "binding/masks.h"

#include "binding/binding.h"
#include "core/rle.h"

namespace detops {

void check_mask_sizes(const Checks& check, const char* name, const at::Tensor& masks) {
  check.shape(name, masks, {"N", "H", "W"}, Elements::kNumbersOrBool);
  check.map_sizes(name, {masks.size(0), 1, masks.size(1), masks.size(2)});
}

void check_masks(const Checks& check, const char* name, const at::Tensor& masks) {
  check_mask_sizes(check, name, masks);
  check.expect(masks.scalar_type() == at::kBool || masks.scalar_type() == at::kByte, name,
               " of dtype bool or uint8, got ", masks.scalar_type(),
               ". Compare probabilities with a threshold first");
}

void check_rle_size(const Checks& check, const char* name, int64_t height, int64_t width) {
  check.expect(height * width <= kMaxRlePixels, name, " of at most ", kMaxRlePixels,
               " pixels, got ", height, " x ", width);
}

bool is_column_major(const at::Tensor& masks) {
  return masks.stride(1) == 1 && masks.stride(2) > 1;
}

ByteMasks byte_masks_of(const at::Tensor& masks, bool zeroed) {
  return {.pixels = array_of(masks).as<uint8_t>(),
          .count = masks.size(0),
          .height = static_cast<int>(masks.size(1)),
          .width = static_cast<int>(masks.size(2)),
          .zeroed = zeroed};
}

Packing::Packing(const at::Tensor& bytes) {
  const at::Tensor dense = bytes.contiguous();
  const ByteMasks given = byte_masks_of(dense);
  const int words_per_row = ceil_div(given.width, kWordBits);
  words = allocate({given.count, given.height, words_per_row}, bytes.options().dtype(at::kLong));
  boxes = allocate({given.count, MaskBox<double>::kValues}, bytes.options().dtype(at::kDouble));
  masks = {array_of(words).as<uint64_t>(), given.height, words_per_row};
  run(bytes.device(), PackMasks{.masks = given,
                                .packed = masks,
                                .boxes = array_of(boxes).as<MaskBox<double>>(),
                                .corners = nullptr});
}

}  // namespace detops
