#include "binding/binding.h"
#include "ops/paste_masks/paste_masks.h"

namespace detops {
namespace {

// Checks what forward and backward share, and returns the boxes that `describe` takes.
at::Tensor checked_boxes(const Checks& check, const at::Tensor& boxes, at::IntArrayRef masks_size,
                         int64_t padding) {
  check.shape("boxes", boxes, {masks_size[0], 4});
  check.output_size(masks_size[2], masks_size[3], "masks with sides");
  check.within("padding", padding, 0, kMaxSide);
  return as_geometry(boxes);
}

MaskBoxes describe(const at::Tensor& corners, int64_t mask_width, int64_t padding) {
  return {.boxes = array_of(corners),
          .padding = static_cast<int>(padding),
          .growth = static_cast<double>(mask_width + 2 * padding) / mask_width};
}

at::Tensor paste_masks(const at::Tensor& masks, const at::Tensor& boxes, int64_t height,
                       int64_t width, int64_t padding, std::optional<double> threshold) {
  const Checks check("paste_masks", masks);
  check.shape("masks", masks, {"K", 1, "height", "width"});
  check.floating("masks", masks);
  check.output_size(height, width, "image_size");
  check.not_nan("threshold", threshold);
  const at::Tensor corners = checked_boxes(check, boxes, masks.sizes(), padding);
  const at::Tensor wide = masks.to(acc_type(masks)).contiguous();
  const at::Tensor images =
      allocate({masks.size(0), 1, height, width},
               threshold ? masks.options().dtype(at::kBool) : masks.options());
  run(check.device(), PasteMasks{.masks = maps_of(wide),
                                 .boxes = describe(corners, masks.size(3), padding),
                                 .threshold = threshold.value_or(0),
                                 .images = pyramid_of(images)});
  return images;
}

at::Tensor paste_masks_backward(const at::Tensor& grad, const at::Tensor& boxes, int64_t height,
                                int64_t width, int64_t padding) {
  const Checks check("_paste_masks_backward", grad);
  check.shape("grad", grad, {"K", 1, "height", "width"});
  check.maps("grad", grad);
  check.floating("grad", grad);
  const std::array<int64_t, 4> size{grad.size(0), 1, height, width};
  const at::Tensor corners = checked_boxes(check, boxes, size, padding);
  const at::Tensor grad_masks = allocate(size, grad.options());
  if (grad_masks.numel() == 0) return grad_masks;
  run(check.device(), PasteMasksBackward{.grad_images = pyramid_of(grad),
                                         .boxes = describe(corners, width, padding),
                                         .grad_masks = maps_of(grad_masks)});
  // The pooling kernel gives NaN for a non-finite box, which has no gradient.
  return grad_masks.masked_fill_(corners.isfinite().all(1).logical_not_().view({-1, 1, 1, 1}), 0);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "paste_masks(Tensor masks, Tensor boxes, SymInt image_height, SymInt image_width, "
         "int padding=1, float? threshold=None) -> Tensor",
         TORCH_FN(paste_masks));
  define(m,
         "_paste_masks_backward(Tensor grad, Tensor boxes, SymInt mask_height, SymInt mask_width, "
         "int padding) -> Tensor",
         TORCH_FN(paste_masks_backward));
}

}  // namespace detops
