// Reads weights with their output channels in the lanes, as a panel has them.
#pragma once

#include "cpu/interleave.h"
#include "ops/conv2d/routes.h"

namespace detops {
inline namespace DETOPS_ISA {

// The weights from a few input channels to one panel of output channels.
class WeightSlice {
 public:
  static constexpr int kInputs = 16;

  void read(const Conv2d& task, int64_t panel, int64_t first_input) {
    const Maps& weight = task.weight;
    const int64_t first_output = panel * kPanelWidth;
    const bool taps_innermost =
        weight.channel_stride > 1 || weight.channels == 1 || task.taps() == 1;
    inputs = static_cast<int>(min_of<int64_t>(kInputs, weight.channels - first_input));
    input_step_ = taps_innermost ? task.taps() : 1, tap_step_ = taps_innermost ? 1 : inputs;
    Strip strip{
        .first = {weight.at<float>(first_output, first_input), weight.dtype},
        .pixels = taps_innermost ? inputs * task.taps() : inputs,
        .pixel_stride = 1,
        .channels = static_cast<int>(min_of<int64_t>(kPanelWidth, weight.batch - first_output)),
        .channel_stride = task.depth(),
        .next = kInputs * input_step_};
    if (!taps_innermost) strip.repeats = {task.taps(), weight.channels, inputs};
    interleave(strip, rows_.reserve(int64_t{inputs} * task.taps() * kPanelWidth), kPanelWidth);
  }

  // kPanelWidth numbers.
  const float* row(int input, int tap) const {
    return rows_.data() + (input * input_step_ + tap * tap_step_) * kPanelWidth;
  }

  int inputs = 0;

 private:
  Buffer<float> rows_;
  int64_t input_step_ = 0, tap_step_ = 0;
};

}  // namespace DETOPS_ISA
}  // namespace detops
