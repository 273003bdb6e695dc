#include "binding/binding.h"
#include "binding/masks.h"
#include "ops/paste_masks/aligned_paste.h"
#include "ops/paste_masks/assemble_masks.h"
#include "ops/paste_masks/paste_masks.h"

namespace detops {
namespace {

void check_pasting(const Checks& check, const at::Tensor& masks, int64_t height, int64_t width) {
  check.shape("masks", masks, {"K", 1, "height", "width"});
  check.floating("masks", masks);
  check.output_size(height, width, "image_size");
}

// Checks what forward and backward share, and returns the boxes that `paste_boxes_of` takes.
at::Tensor checked_boxes(const Checks& check, const at::Tensor& boxes, at::IntArrayRef masks_size,
                         int64_t padding) {
  check.shape("boxes", boxes, {masks_size[0], 4});
  check.output_size(masks_size[2], masks_size[3], "masks with sides");
  check.within("padding", padding, 0, kMaxSide);
  return as_geometry(boxes);
}

PasteBoxes paste_boxes_of(const at::Tensor& corners, int64_t mask_width, int64_t padding) {
  return {.boxes = array_of(corners),
          .padding = static_cast<int>(padding),
          .growth = static_cast<double>(mask_width + 2 * padding) / mask_width};
}

// Calls body(Pasting). The images in that Pasting have a size, but no memory yet.
template <class Body>
auto with_pasting(const Checks& check, const at::Tensor& masks, const at::Tensor& boxes,
                  int64_t height, int64_t width, int64_t padding, std::optional<double> threshold,
                  Body body) {
  check_pasting(check, masks, height, width);
  check.not_nan("threshold", threshold);
  const at::Tensor corners = checked_boxes(check, boxes, masks.sizes(), padding);
  const at::Tensor wide = masks.to(acc_type(masks)).contiguous();
  Maps image{};
  image.height = static_cast<int>(height);
  image.width = static_cast<int>(width);
  return body(Pasting{.masks = maps_of(wide),
                      .boxes = paste_boxes_of(corners, masks.size(3), padding),
                      .threshold = threshold.value_or(0),
                      .images = Pyramid::of(image)});
}

at::Tensor paste_masks(const at::Tensor& masks, const at::Tensor& boxes, int64_t height,
                       int64_t width, int64_t padding, std::optional<double> threshold) {
  const Checks check("paste_masks", masks);
  return with_pasting(check, masks, boxes, height, width, padding, threshold, [&](Pasting pasting) {
    const auto [images, zeroed] =
        allocate_canvas({masks.size(0), 1, height, width},
                        threshold ? masks.options().dtype(at::kBool) : masks.options());
    pasting.images = pyramid_of(images);
    run(check.device(), PasteMasks{pasting, zeroed});
    return images;
  });
}

std::vector<std::string> paste_masks_rle(const at::Tensor& masks, const at::Tensor& boxes,
                                         int64_t height, int64_t width, int64_t padding,
                                         double threshold) {
  const Checks check("paste_masks_rle", masks);
  check.output_size(height, width, "image_size");
  check_rle_size(check, "image_size", height, width);
  return with_pasting(check, masks, boxes, height, width, padding, threshold, [&](Pasting pasting) {
    std::vector<std::string> texts(masks.size(0));
    run(check.device(), PasteMasksRle{pasting, texts.data()});
    return texts;
  });
}

at::Tensor paste_aligned_masks(const at::Tensor& masks, const at::Tensor& boxes, int64_t height,
                               int64_t width, double threshold, bool cropped) {
  const Checks check("_paste_aligned_masks", masks);
  check_pasting(check, masks, height, width);
  check.expect(static_cast<float>(threshold) > 0, "a threshold above 0, got ", threshold);
  const at::Tensor corners = checked_boxes(check, boxes, masks.sizes(), 0).to(at::kFloat);
  const at::Tensor sources = masks.to(at::kFloat).contiguous();
  const auto [images, zeroed] =
      allocate_canvas({masks.size(0), height, width}, masks.options().dtype(at::kBool));
  // The libraries test >=, and the kernel tests >.
  run(check.device(),
      PasteAlignedMasks{.masks = maps_of(sources),
                        .boxes = corners.const_data_ptr<float>(),
                        .threshold = std::nextafter(static_cast<float>(threshold), 0.0f),
                        .cropped = cropped,
                        .images = byte_masks_of(images, zeroed)});
  return images;
}

at::Tensor assemble_masks(const at::Tensor& prototypes, const at::Tensor& coefficients,
                          const at::Tensor& boxes, int64_t height, int64_t width) {
  const Checks check("assemble_masks", prototypes);
  check.shape("prototypes", prototypes, {"C", "h", "w"});
  check.floating("prototypes", prototypes);
  check.output_size(prototypes.size(1), prototypes.size(2), "prototypes with sides");
  check.shape("coefficients", coefficients, {"N", prototypes.size(0)});
  check.shape("boxes", boxes, {coefficients.size(0), 4});
  check.output_size(height, width, "image_size");
  const at::ScalarType type = acc_type(prototypes, coefficients);
  const at::Tensor maps = prototypes.to(type).contiguous().unsqueeze(0);
  const at::Tensor weights = coefficients.to(type).contiguous(), corners = as_geometry(boxes);
  const auto [masks, zeroed] =
      allocate_canvas({boxes.size(0), height, width}, prototypes.options().dtype(at::kBool));
  run(check.device(), AssembleMasks{.prototypes = maps_of(maps),
                                    .coefficients = array_of(weights),
                                    .boxes = array_of(corners),
                                    .masks = byte_masks_of(masks, zeroed)});
  return masks;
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
  PasteBoxes places = paste_boxes_of(corners, width, padding);
  places.if_not_finite = RoiStatus::kPadding;  // such a box has no gradient
  run(check.device(),
      PasteMasksBackward{
          .grad_images = pyramid_of(grad), .boxes = places, .grad_masks = maps_of(grad_masks)});
  return grad_masks;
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
  define_without_gradient(
      m,
      "_paste_masks_rle(Tensor masks, Tensor boxes, int image_height, int image_width, "
      "int padding, float threshold) -> str[]",
      TORCH_FN(paste_masks_rle));
  define_without_gradient(m,
                          "_paste_aligned_masks(Tensor masks, Tensor boxes, SymInt image_height, "
                          "SymInt image_width, float threshold, bool cropped) -> Tensor",
                          TORCH_FN(paste_aligned_masks));
  define_without_gradient(m,
                          "assemble_masks(Tensor prototypes, Tensor coefficients, Tensor boxes, "
                          "SymInt image_height, SymInt image_width) -> Tensor",
                          TORCH_FN(assemble_masks));
}

}  // namespace detops
