// From ONNX's attributes of a pooling to its window and the shape of its output.
#pragma once

#include <algorithm>

#include "binding/binding.h"
#include "ops/max_pool/max_pool.h"

namespace detops {

constexpr int64_t kLargestAttribute = INT32_MAX;

enum class AutoPad { kExplicit, kValid, kSameUpper, kSameLower };

struct Attributes {
  at::IntArrayRef kernel_shape;
  at::OptionalIntArrayRef strides, pads, dilations;
  std::string_view auto_pad;
  bool ceil_mode;
};

// The window and the output's shape. window_axes in Python mirrors it.
struct Geometry {
  Window window;
  c10::SmallVector<int64_t, 5> output_size;

  Geometry(const Checks& check, at::IntArrayRef input_size, const Attributes& given)
      : output_size(input_size.begin(), input_size.end()) {
    const size_t axes = given.kernel_shape.size();
    check.within("a kernel_shape with a length", static_cast<int64_t>(axes), 1, 3);
    check.expect(input_size.size() == axes + 2 && std::ranges::min(input_size) >= 0,
                 "input of shape [N, C] and then the ", axes, " axes of kernel_shape, got ",
                 input_size);
    const auto padding = check.option<AutoPad>("auto_pad", given.auto_pad,
                                               {{"NOTSET", AutoPad::kExplicit},
                                                {"VALID", AutoPad::kValid},
                                                {"SAME_UPPER", AutoPad::kSameUpper},
                                                {"SAME_LOWER", AutoPad::kSameLower}});
    // If a list is absent, each entry has the least value allowed: 1, or 0 for pads.
    const auto read = [&](const char* name, at::OptionalIntArrayRef list, size_t length, size_t i,
                          int64_t least) {
      if (!list) return least;
      check.expect(list->size() == length, name, " of length ", length, ", got ", *list);
      check.within(name, (*list)[i], least, kLargestAttribute);
      return (*list)[i];
    };
    for (size_t i = 0; i < axes; ++i) {
      WindowAxis& axis = window.axis[3 - axes + i];
      axis = {read("kernel_shape", given.kernel_shape, axes, i, 1),
              read("strides", given.strides, axes, i, 1),
              read("dilations", given.dilations, axes, i, 1),
              read("pads", given.pads, 2 * axes, i, 0)};
      const int64_t size = input_size[2 + i];
      const int64_t pad_end = read("pads", given.pads, 2 * axes, axes + i, 0);
      check.expect(padding == AutoPad::kExplicit || axis.pad + pad_end == 0,
                   "either pads or auto_pad, got both");
      const int64_t windows = count_windows(axis, size, pad_end, padding, given.ceil_mode);
      check.expect(windows > 0 || size == 0, "a window that fits axis ", 2 + i, " of size ", size,
                   " and its padding, got one of extent ", axis.extent());
      output_size[2 + i] = windows;
      axis.trim(size, windows);
    }
  }

 private:
  // Sets axis.pad where it is automatic.
  static int64_t count_windows(WindowAxis& axis, int64_t size, int64_t pad_end, AutoPad padding,
                               bool ceil_mode) {
    if (padding == AutoPad::kSameUpper || padding == AutoPad::kSameLower) {
      const int64_t windows = ceil_div(size, axis.stride);
      const int64_t total = max_of<int64_t>((windows - 1) * axis.stride + axis.extent() - size, 0);
      axis.pad = (total + (padding == AutoPad::kSameLower)) / 2;
      return windows;
    }
    const bool ceils = ceil_mode && padding == AutoPad::kExplicit;
    const int64_t room = size + axis.pad + pad_end - axis.extent() + (ceils ? axis.stride - 1 : 0);
    if (room < 0) return 0;
    const int64_t last = room / axis.stride;
    return last + !(ceils && axis.start(last) >= size);
  }
};

}  // namespace detops
