// The direct route for channels_last maps:
//
//   output[pixel, channel] = windows[pixel, :] * weight[:, channel]
//
// The weights are packed into panels, tap by tap. The windows are the left operand. A pointwise
// layer reads them in place, and any other copies them.
#include <cstring>

#include "ops/conv2d/weights.h"
#include "ops/conv2d/windows.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

void pack_weights(const Conv2d& task, int64_t panels, float* packed) {
  const int64_t channels = task.input.channels;
  const int64_t slices = ceil_div<int64_t>(channels, WeightSlice::kInputs);
  const double cycles = 0.5 * WeightSlice::kInputs * task.taps() * kPanelWidth;
  parallel_for<WeightSlice>(panels * slices, cycles, [&](int64_t job, WeightSlice& slice) {
    const int64_t panel = job / slices, first = job % slices * WeightSlice::kInputs;
    slice.read(task, panel, first);
    for (int tap = 0; tap < task.taps(); ++tap) {
      float* to = packed + (panel * task.depth() + tap * channels + first) * kPanelWidth;
      for (int i = 0; i < slice.inputs(); ++i, to += kPanelWidth) {
        std::memcpy(to, slice.row(i, tap), kPanelWidth * sizeof(float));
      }
    }
  });
}

struct ChannelsLastState {
  Buffer<float> windows;
  alignas(kCacheLine) float sums[kRowsPerPass * kPanelWidth];
};

}  // namespace

void convolve_channels_last(const Conv2d& task) {
  const int64_t depth = task.depth(), outputs = task.output.channels;
  const int64_t pixels = task.output.batch * task.output.area();
  const int64_t panels = ceil_div<int64_t>(outputs, kPanelWidth);
  const Buffer<float> weights(panels * depth * kPanelWidth);
  pack_weights(task, panels, weights.data());

  const bool is_in_place = task.is_pointwise();
  const int64_t stride = is_in_place ? depth : padded_stride(depth + kFloatLanes);
  // A long pass over the rows saves reloading each panel. If all the weights fit in the cache,
  // short passes are better, since they finish writing each pixel sooner.
  const int pass = panels * depth * kPanelWidth <= kCachedFloats
                       ? (is_in_place ? 1 : 4) * kProductRows
                       : kRowsPerPass;
  const Division division(1, pixels, kProductRows, kRowsPerPass, panels,
                          cycles_of_direct_route(task));

  division.for_each_job<ChannelsLastState>(
      panels, [&](int64_t block, int64_t begin, int64_t end, ChannelsLastState& state) {
        const int64_t last = min_of((block + 1) * division.block, pixels);
        for (int64_t pixel = block * division.block; pixel < last; pixel += pass) {
          const int rows = static_cast<int>(min_of<int64_t>(pass, last - pixel));
          float* windows = is_in_place ? task.input.at<float>(0, 0) + pixel * depth
                                       : state.windows.reserve(pass * stride);
          if (!is_in_place) copy_windows(task, pixel, rows, windows, stride);
          for (int64_t index = begin; index < end; ++index) {
            const int64_t channel = index * kPanelWidth;
            const float* panel = weights.data() + channel * depth;
            multiply_and_store</*kChannelsLast=*/true>(
                task,
                {.left = windows,
                 .left_stride = stride,
                 .rows = rows,
                 .panel = panel,
                 .columns = static_cast<int>(min_of<int64_t>(kPanelWidth, outputs - channel)),
                 .depth = depth,
                 .sums = state.sums,
                 .next_panel = index + 1 < end ? panel + depth * kPanelWidth
                                               : weights.data() + begin * depth * kPanelWidth},
                channel, pixel * outputs + channel);
          }
        }
      });
}

}  // namespace DETOPS_ISA
}  // namespace detops
