// Argument checks. A message names the operator, the argument, what was expected and what came.
#pragma once

#include <ATen/core/Tensor.h>

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

#include "core/dtype.h"
#include "core/region.h"

namespace detops {

// One dimension of an expected shape: a size, or the name of a free one.
struct Dim {
  Dim(int64_t size) : size(size) {}
  Dim(const char* name) : name(name) {}

  int64_t size = 0;
  const char* name = nullptr;
};

// Most operators refuse bool, so that a mask passed by mistake is not read as numbers.
enum class Elements { kNumbers, kNumbersOrBool };

class Checks {
 public:
  // Every tensor that is checked later must be on the device of `first`.
  Checks(const char* op, const at::Tensor& first);

  at::Device device() const { return device_; }

  // For an argument that may be on another device.
  Checks on(const at::Tensor& tensor) const { return {op_, tensor}; }

  template <class... Words>
  void expect(bool holds, const Words&... words) const {
    if (!holds) [[unlikely]] {
      fail(c10::str(words...));
    }
  }

  // A dense tensor on the right device, and neither complex nor quantized.
  void tensor(const char* name, const at::Tensor& tensor,
              Elements elements = Elements::kNumbers) const;
  void shape(const char* name, const at::Tensor& tensor, std::initializer_list<Dim> shape,
             Elements elements = Elements::kNumbers) const;
  void floating(const char* name, const at::Tensor& tensor) const;

  void within(const char* name, int64_t value, int64_t low, int64_t high) const;
  void at_least(const char* name, int64_t value, int64_t low) const;
  void positive(const char* name, double value) const;
  void not_nan(const char* name, std::optional<double> value) const;

  // Sizes of an [N, C, H, W] tensor whose sides the kernels can address.
  void map_sizes(const char* name, at::IntArrayRef sizes) const;
  void maps(const char* name, const at::Tensor& tensor,
            Elements elements = Elements::kNumbers) const;
  void output_size(int64_t height, int64_t width, const char* name = "output_size") const;
  // Returns the samples per bin and axis. Any ratio below 1 gives 0, which means adaptive sampling.
  int sampling_ratio(int64_t ratio) const;

  // Returns [K, width] `rois` as kernels take them. On CUDA, the kernel checks the batch indices.
  at::Tensor rois(const at::Tensor& rois, int64_t width, int64_t batch,
                  OutOfRangeIndex out_of_range = OutOfRangeIndex::kRefused) const;

  // The gradient of [boxes, channels, height, width] results.
  void pooled_gradient(const at::Tensor& grad, int64_t boxes, int64_t channels) const;

  template <class Option>
  Option option(const char* name, std::string_view given,
                std::initializer_list<std::pair<std::string_view, Option>> options) const {
    for (const auto& [spelling, value] : options) {
      if (spelling == given) return value;
    }
    std::string known;
    for (const auto& option : options) {
      known += c10::str(known.empty() ? "'" : ", '", option.first, "'");
    }
    fail(c10::str(name, " to be one of ", known, ", got '", given, "'"));
  }

 private:
  [[noreturn]] void fail(const std::string& expectation) const;

  const char* op_;
  at::Device device_;
};

}  // namespace detops
