// Weights with their output channels in the lanes, as a panel has them.
#pragma once

#include "cpu/interleave.h"
#include "ops/conv2d/routes.h"

namespace detops {
inline namespace DETOPS_ISA {

// The weights from some input channels to one panel of output channels, as rows of kPanelWidth
// numbers. The rows are in the order that they have in memory.
class WeightRows {
 public:
  WeightRows() = default;

  WeightRows(const Maps& weight, int64_t panel, int64_t first_input, int most_inputs)
      : inputs(static_cast<int>(min_of<int64_t>(most_inputs, weight.channels - first_input))) {
    const int64_t first_output = panel * kPanelWidth, taps = weight.area();
    const bool taps_innermost = weight.channel_stride > 1 || weight.channels == 1 || taps == 1;
    input_step_ = taps_innermost ? taps : 1, tap_step_ = taps_innermost ? 1 : inputs;
    strip = {
        .first = {weight.at<float>(first_output, first_input), weight.dtype},
        .pixels = inputs * input_step_,
        .pixel_stride = taps == 1 ? weight.channel_stride : 1,
        .channels = static_cast<int>(min_of<int64_t>(kPanelWidth, weight.batch - first_output)),
        .channel_stride = weight.image_stride,
        .next = most_inputs * weight.channel_stride};
    if (!taps_innermost) strip.repeats = {taps, weight.channels, inputs};
  }

  int64_t offset(int input, int tap) const {
    return (input * input_step_ + tap * tap_step_) * kPanelWidth;
  }

  int inputs = 0;
  Strip strip{};

 private:
  int64_t input_step_ = 0, tap_step_ = 0;
};

// A copy of such rows, for a few input channels.
class WeightSlice {
 public:
  static constexpr int kInputs = 16;

  void read(const Conv2d& task, int64_t panel, int64_t first_input) {
    rows_ = WeightRows(task.weight, panel, first_input, kInputs);
    interleave(rows_.strip, copy_.reserve(int64_t{inputs()} * task.taps() * kPanelWidth),
               kPanelWidth);
  }

  int inputs() const { return rows_.inputs; }
  const float* row(int input, int tap) const { return copy_.data() + rows_.offset(input, tap); }

 private:
  WeightRows rows_;
  Buffer<float> copy_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
