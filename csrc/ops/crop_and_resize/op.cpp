#include "binding/binding.h"
#include "ops/crop_and_resize/crop_and_resize.h"

namespace detops {
namespace {

// The validated boxes of one call.
class Cropper {
 public:
  Cropper(const Checks& check, const at::Tensor& boxes, const at::Tensor& box_indices, Lookup down,
          Lookup across)
      : check_(check) {
    check.shape("boxes", boxes, {"K", 4});
    check.shape("box_indices", box_indices, {boxes.size(0)});
    check.expect(!box_indices.is_floating_point(), "box_indices of an integer dtype, got ",
                 box_indices.scalar_type());
    corners_ = as_geometry(boxes);
    images_ = box_indices.to(at::kLong).contiguous();
    boxes_ = {.boxes = array_of(corners_),
              .images = images_.const_data_ptr<int64_t>(),
              .down = down,
              .across = across};
  }

  at::Tensor crop(const at::Tensor& image, int64_t height, int64_t width, double outside) const {
    const at::Tensor maps = to_nchw(image);
    const at::ScalarType type = image.is_floating_point() ? image.scalar_type() : at::kFloat;
    const at::Tensor source = image.scalar_type() == at::kByte ? maps : maps.to(type);
    const at::Tensor crops = allocate({corners_.size(0), maps.size(1), height, width},
                                      image.options().dtype(type), format_of(maps));
    if (crops.numel() > 0) {
      run(check_.device(), CropForward{.image = pyramid_of(source),
                                       .boxes = boxes_,
                                       .extrapolation_value = outside,
                                       .crops = maps_of(crops)});
    }
    return to_nhwc(crops);
  }

  at::Tensor backward(const at::Tensor& grad, at::IntArrayRef maps_size, bool channels_last) const {
    check_.map_sizes("image", maps_size);
    check_.shape("grad", grad, {corners_.size(0), "height", "width", maps_size[1]});
    check_.floating("grad", grad);
    check_.output_size(grad.size(1), grad.size(2), "crop_size");
    const at::Tensor grad_image = allocate(maps_size, grad.options(), format_if(channels_last));
    if (grad_image.numel() > 0) {
      const at::Tensor dense = as_dense(to_nchw(grad));
      run(check_.device(),
          CropBackward{
              .grad_crops = maps_of(dense), .boxes = boxes_, .grad_image = pyramid_of(grad_image)});
    }
    return to_nhwc(grad_image);
  }

 private:
  const Checks& check_;
  at::Tensor corners_, images_;
  CropBoxes boxes_;
};

void check_cropping(const Checks& check, const at::Tensor& image, int64_t height, int64_t width) {
  check.shape("image", image, {"N", "H", "W", "C"});
  check.maps("image", to_nchw(image));
  check.output_size(height, width, "crop_size");
}

Lookup lookup_of(const Checks& check, std::string_view method) {
  return check.option<Lookup>("method", method,
                              {{"bilinear", Lookup::kLinear}, {"nearest", Lookup::kNearest}});
}

at::Tensor crop_and_resize(const at::Tensor& image, const at::Tensor& boxes,
                           const at::Tensor& box_indices, int64_t height, int64_t width,
                           std::string_view method, double extrapolation_value) {
  const Checks check("crop_and_resize", image);
  check_cropping(check, image, height, width);
  const Lookup lookup = lookup_of(check, method);
  return Cropper(check, boxes, box_indices, lookup, lookup)
      .crop(image, height, width, extrapolation_value);
}

// The derivative of a bilinear crop by the y, or else the x, of each sample.
at::Tensor crop_slope(const at::Tensor& image, const at::Tensor& boxes,
                      const at::Tensor& box_indices, int64_t height, int64_t width, bool by_y) {
  const Checks check("_crop_slope", image);
  check_cropping(check, image, height, width);
  return Cropper(check, boxes, box_indices, by_y ? Lookup::kSlope : Lookup::kLinear,
                 by_y ? Lookup::kLinear : Lookup::kSlope)
      .crop(image, height, width, 0);
}

at::Tensor crop_and_resize_backward(const at::Tensor& grad, const at::Tensor& boxes,
                                    const at::Tensor& box_indices, at::IntArrayRef maps_size,
                                    bool channels_last, std::string_view method) {
  const Checks check("_crop_and_resize_backward", grad);
  const Lookup lookup = lookup_of(check, method);
  return Cropper(check, boxes, box_indices, lookup, lookup)
      .backward(grad, maps_size, channels_last);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "crop_and_resize(Tensor image, Tensor boxes, Tensor box_indices, SymInt crop_height, "
         "SymInt crop_width, str method='bilinear', float extrapolation_value=0.0) -> Tensor",
         TORCH_FN(crop_and_resize));
  define(m,
         "_crop_slope(Tensor image, Tensor boxes, Tensor box_indices, SymInt crop_height, "
         "SymInt crop_width, bool by_y) -> Tensor",
         TORCH_FN(crop_slope));
  define(m,
         "_crop_and_resize_backward(Tensor grad, Tensor boxes, Tensor box_indices, "
         "SymInt[] maps_size, bool channels_last, str method) -> Tensor",
         TORCH_FN(crop_and_resize_backward));
}

}  // namespace detops
