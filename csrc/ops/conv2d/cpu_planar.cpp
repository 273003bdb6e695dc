// The direct route for planar maps:
//
//   output[channel, pixel] = weight[channel, :] * windows[:, pixel]
//
// The weights are the left operand, so they are read where they are. The windows of a block of
// pixels are copied into panels, which is a plain copy along the rows of each plane.
#include "ops/conv2d/windows.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

struct PlanarState {
  WindowPanels windows;
  alignas(kCacheLine) float sums[kRowsPerPass * kPanelWidth];
};

}  // namespace

void convolve_planar(const Conv2d& task) {
  const int64_t depth = task.depth(), area = task.output.area(), outputs = task.output.channels;
  // Wide blocks give memory longer runs of each plane.
  const int64_t widest =
      clamp<int64_t>(kCachedFloats / depth / kPanelWidth * kPanelWidth, kPanelWidth, 512);
  const int64_t groups = ceil_div<int64_t>(outputs, kProductRows);
  const Division division(task.output.batch, area, kPanelWidth, widest, groups,
                          cycles_of_direct_route(task));
  const int64_t blocks_per_image = division.blocks / task.output.batch;
  const int pass = depth <= kProductDepth ? kProductRows : kRowsPerPass;

  division.for_each_job<PlanarState>(
      groups, [&](int64_t block, int64_t begin, int64_t end, PlanarState& state) {
        const int64_t image = block / blocks_per_image;
        const int64_t first = block % blocks_per_image * division.block;
        const int count = static_cast<int>(min_of(division.block, area - first));
        const float* panels = state.windows.pack(task, image * area + first, count);
        const int64_t last = min_of(end * kProductRows, outputs);
        for (int64_t channel = begin * kProductRows; channel < last; channel += pass) {
          for (int column = 0; column < count; column += kPanelWidth) {
            const float* panel = panels + column / kPanelWidth * state.windows.stride();
            multiply_and_store</*kChannelsLast=*/false>(
                task,
                {.left = task.weight.at<float>(channel, 0),
                 .left_stride = depth,
                 .rows = static_cast<int>(min_of<int64_t>(pass, last - channel)),
                 .panel = panel,
                 .columns = min_of(kPanelWidth, count - column),
                 .depth = depth,
                 .sums = state.sums,
                 .next_panel = panel},
                channel, task.output.offset(image, channel) + first + column);
          }
        }
      });
}

}  // namespace DETOPS_ISA
}  // namespace detops
