// Keypoints from heatmaps: each map is resized bicubically to its box, and its peak is the
// keypoint. It is built from torch's operators, so it has no kernels of its own.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/upsample_bicubic2d.h>

#include "binding/binding.h"

namespace detops {
namespace {

// A larger box gets a coarser grid than its pixels, so that cost does not follow the box.
constexpr int kLargestGrid = 2048;

std::tuple<at::Tensor, at::Tensor> heatmaps_to_keypoints(const at::Tensor& maps,
                                                         const at::Tensor& boxes) {
  const Checks check("heatmaps_to_keypoints", maps);
  check.maps("maps", maps);
  check.floating("maps", maps);
  check.output_size(maps.size(2), maps.size(3), "maps with sides");
  check.shape("boxes", boxes, {maps.size(0), 4});
  const at::AutoDispatchBelowADInplaceOrView no_gradient;
  const at::Tensor wide = maps.to(sum_type(maps)), corners = as_geometry(boxes).unsqueeze(1);
  const at::Tensor origin = corners.narrow(2, 0, 2);
  const at::Tensor size = corners.narrow(2, 2, 2).sub(origin).clamp_min_(1);
  const at::Tensor grid = size.nan_to_num(1).clamp_max_(kLargestGrid).ceil_().to(at::kLong);

  const at::Tensor scores = wide.new_empty({maps.size(0), maps.size(1)});
  const at::Tensor peaks = grid.new_empty(scores.sizes());
  const at::Tensor grid_on_host = grid.cpu().contiguous();
  const int64_t* sides = grid_on_host.const_data_ptr<int64_t>();
  for (int64_t box = 0; box < maps.size(0) && maps.size(1) > 0; ++box, sides += 2) {
    const auto [score, peak] =
        at::upsample_bicubic2d(wide[box].unsqueeze(1), {sides[1], sides[0]}, false)
            .flatten(1)
            .max(1);
    scores[box].copy_(score);
    peaks[box].copy_(peak);
  }

  const at::Tensor width = grid.select(2, 0);
  const at::Tensor cell = at::stack({peaks.remainder(width), peaks.floor_divide(width)}, 2);
  const at::Tensor keypoints = maps.new_ones({maps.size(0), maps.size(1), 3}, at::kFloat);
  keypoints.narrow(2, 0, 2).copy_(cell.to(at::kFloat).add(0.5).mul(size.div(grid)).add(origin));
  const at::Tensor lost = corners.isfinite().all(2).logical_not_();
  return {keypoints.masked_fill_(lost.unsqueeze(2), kNaN<float>),
          scores.to(at::kFloat).masked_fill_(lost, kNaN<float>)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define_without_gradient(
      m, "heatmaps_to_keypoints(Tensor maps, Tensor boxes) -> (Tensor keypoints, Tensor scores)",
      TORCH_FN(heatmaps_to_keypoints));
}

}  // namespace detops
