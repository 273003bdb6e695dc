#include "binding/checks.h"

#include <algorithm>
#include <cmath>

#include "binding/dispatch.h"
#include "binding/views.h"

namespace detops {

Checks::Checks(const char* op, const at::Tensor& first) : op_(op), device_(first.device()) {
  if (has_kernels(device_)) return;
  fail(c10::str("tensors on a device that it has kernels for, got one on ", device_,
                ". Move them with .cpu(), or call torchvision.ops on this device. ",
                device_.is_cuda() ? gpu_obstacle(device_) : ""));
}

void Checks::fail(const std::string& expectation) const {
  TORCH_CHECK(false, "detops::", op_, ": expected ", expectation);
}

void Checks::tensor(const char* name, const at::Tensor& tensor, Elements elements) const {
  expect(tensor.device() == device_, name, " on ", device_, " like the first argument, got ",
         tensor.device());
  expect(tensor.layout() == at::kStrided && !tensor.is_nested(), name,
         " to be a dense tensor, got a sparse or nested one");
  const bool takes_bool = elements == Elements::kNumbersOrBool;
  expect(
      tensor.scalar_type() == at::kBool ? takes_bool : dtype_of(tensor.scalar_type()).has_value(),
      name, " of a floating-point", takes_bool ? ", boolean" : "", " or integer dtype, got ",
      tensor.scalar_type());
}

void Checks::shape(const char* name, const at::Tensor& given, std::initializer_list<Dim> shape,
                   Elements elements) const {
  tensor(name, given, elements);
  const auto fits = [](const Dim& dim, int64_t size) { return dim.name || dim.size == size; };
  if (std::ranges::equal(shape, given.sizes(), fits)) return;
  // torch.tensor([]) is how a list of no boxes arrives.
  if (shape.size() == 2 && given.dim() == 1 && given.numel() == 0 && !shape.end()[-1].name &&
      fits(*shape.begin(), 0)) {
    return;
  }
  std::string expected;
  for (const Dim& dim : shape) {
    expected += (expected.empty() ? "" : ", ") + (dim.name ? dim.name : std::to_string(dim.size));
  }
  fail(c10::str(name, " of shape [", expected, "], got ", given.sizes()));
}

void Checks::floating(const char* name, const at::Tensor& tensor) const {
  expect(tensor.is_floating_point(), name, " of dtype float32, float64, float16 or bfloat16, got ",
         tensor.scalar_type());
}

void Checks::within(const char* name, int64_t value, int64_t low, int64_t high) const {
  expect(low <= value && value <= high, name, " from ", low, " to ", high, ", got ", value);
}

void Checks::at_least(const char* name, int64_t value, int64_t low) const {
  expect(value >= low, name, " of at least ", low, ", got ", value);
}

void Checks::positive(const char* name, double value) const {
  expect(std::isfinite(value) && value > 0, name, " to be finite and positive, got ", value);
}

void Checks::not_nan(const char* name, std::optional<double> value) const {
  expect(!value || !std::isnan(*value), name, " to be a number, got NaN");
}

void Checks::map_sizes(const char* name, at::IntArrayRef sizes) const {
  expect(sizes.size() == 4 && std::ranges::min(sizes) >= 0, name, " of shape [N, C, H, W], got ",
         sizes);
  expect(sizes[2] <= kMaxSide && sizes[3] <= kMaxSide, name, " with sides of at most ", kMaxSide,
         ", got ", sizes[2], " x ", sizes[3]);
}

void Checks::maps(const char* name, const at::Tensor& given, Elements elements) const {
  tensor(name, given, elements);
  map_sizes(name, given.sizes());
}

void Checks::output_size(int64_t height, int64_t width, const char* name) const {
  within(name, height, 1, kMaxSide);
  within(name, width, 1, kMaxSide);
}

int Checks::sampling_ratio(int64_t ratio) const {
  constexpr int kMax = 1024;
  expect(ratio <= kMax, "sampling_ratio of at most ", kMax, ", got ", ratio);
  return static_cast<int>(max_of<int64_t>(ratio, 0));
}

void Checks::pooled_gradient(const at::Tensor& grad, int64_t boxes, int64_t channels) const {
  shape("grad", grad, {boxes, channels, "height", "width"});
  floating("grad", grad);
  output_size(grad.size(2), grad.size(3));
}

at::Tensor Checks::rois(const at::Tensor& given, int64_t width, int64_t batch,
                        OutOfRangeIndex out_of_range) const {
  shape("boxes", given, {"K", width});
  at::Tensor dense = as_geometry(given);
  if (dense.dim() == 1) return dense.view({0, width});
  if (uses_cuda_kernels(device_)) return dense;
  const Array rows = array_of(dense);
  const int64_t count = dense.size(0);
  with_type(ComputeTypes{}, rows.dtype, [&]<class Coord>(Coord) {
    for (int64_t row = 0; row < count; ++row) {
      const Coord index = rows.as<Coord>()[row * width];
      expect(status_of_index(index, batch, out_of_range) != RoiStatus::kBadIndex,
             "the batch index in row ", row,
             " of boxes to be -1 or a whole number below the batch size ", batch, ", got ", index);
    }
  });
  return dense;
}

}  // namespace detops
