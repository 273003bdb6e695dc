#include "binding/binding.h"
#include "ops/keypoints/keypoints.h"

namespace detops {
namespace {

std::tuple<at::Tensor, at::Tensor> heatmaps_to_keypoints(const at::Tensor& maps,
                                                         const at::Tensor& boxes) {
  const Checks check("heatmaps_to_keypoints", maps);
  check.maps("maps", maps);
  check.floating("maps", maps);
  check.output_size(maps.size(2), maps.size(3), "maps with sides");
  check.shape("boxes", boxes, {maps.size(0), 4});
  const at::Tensor wide = maps.to(acc_type(maps)).contiguous(), corners = as_geometry(boxes);
  const at::TensorOptions options = maps.options().dtype(at::kFloat);
  const at::Tensor keypoints = allocate({maps.size(0), maps.size(1), 3}, options);
  const at::Tensor scores = allocate({maps.size(0), maps.size(1)}, options);
  const FindKeypoints task{.heatmaps = maps_of(wide),
                           .boxes = array_of(corners),
                           .keypoints = keypoints.data_ptr<float>(),
                           .scores = scores.data_ptr<float>()};
  if (!uses_cuda_kernels(check.device())) {  // on CUDA, the kernel checks this
    for (int64_t map = 0; map < scores.numel(); map += task.heatmaps.channels) {
      check.expect(task.grid(map).fits(), "boxes with sides of at most ", GridAxis::kMaxPoints,
                   ", got a larger one in row ", map / task.heatmaps.channels);
    }
  }
  run(check.device(), task);
  return {keypoints, scores};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define_without_gradient(
      m, "heatmaps_to_keypoints(Tensor maps, Tensor boxes) -> (Tensor keypoints, Tensor scores)",
      TORCH_FN(heatmaps_to_keypoints));
}

}  // namespace detops
