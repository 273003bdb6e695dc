// The boxes of one call of RoIAlign: their checks, their levels, and the tasks that pool them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "binding/binding.h"
#include "ops/roi_align/roi_align.h"

namespace detops {

// The FPN paper's rule for a box's level, rounded step by step as torchvision rounds it.
struct LevelRule {
  double canonical_scale = 224;
  int64_t canonical_level = 4;
  std::optional<at::Tensor> given;  // a level for each box, which overrides the rule

  // The least area of a box that reaches `level`. It is found by bisection, so that the kernels
  // compare areas and need no logarithm of their own.
  template <class Coord>
  double min_area(int level) const {
    uint64_t low = 0, high = std::bit_cast<uint64_t>(kInfinity<double>);
    while (low < high) {
      const uint64_t middle = low + (high - low) / 2;
      const Coord side = std::sqrt(static_cast<Coord>(std::bit_cast<double>(middle)));
      const Coord octaves = std::log2(side / static_cast<Coord>(canonical_scale));
      if (static_cast<Coord>(canonical_level) + octaves + Coord(1e-6) >= level) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return std::bit_cast<double>(low);
  }
};

// The validated boxes and options of one call.
class RoiAlignPooler {
 public:
  RoiAlignPooler(const Checks& check, const at::Tensor& rois, int64_t batch,
                 at::ArrayRef<double> scales, int64_t sampling_ratio, Convention convention,
                 LevelRule rule = {})
      : check_(check) {
    check.positive("canonical_scale", rule.canonical_scale);
    for (const double scale : scales) check.positive("spatial_scale", scale);
    check.expect(std::ranges::is_sorted(scales, std::greater{}),
                 "spatial_scales from the finest level to the coarsest, got ", scales);
    boxes_ = {.rois = {},
              .convention = convention,
              .sampling_ratio = check.sampling_ratio(sampling_ratio),
              .scale = {},
              .min_area = {},
              .levels = nullptr};
    rois_ = check.rois(rois, 5, batch, boxes_.out_of_range());
    boxes_.rois = array_of(rois_);

    std::ranges::copy(scales, boxes_.scale);
    if (rule.given) {
      check.shape("levels", *rule.given, {rois_.size(0)});
      check.expect(!rule.given->is_floating_point(), "levels of integers, got ",
                   rule.given->scalar_type());
      levels_ = rule.given->to(at::kLong).contiguous();
      boxes_.levels = levels_.const_data_ptr<int64_t>();
      if (!uses_cuda_kernels(check.device())) check_given_levels(std::ssize(scales));
      return;
    }
    const auto level_of = [](double scale) { return static_cast<int>(-std::log2(scale)); };
    for (size_t i = 1; i < scales.size(); ++i) {
      const int level = level_of(scales.front()) + static_cast<int>(i);
      with_type(ComputeTypes{}, boxes_.rois.dtype, [&]<class Coord>(Coord) {
        boxes_.min_area[i] =
            level > level_of(scales.back()) ? kNaN<double> : rule.min_area<Coord>(level);
      });
    }
  }

  at::Tensor average(at::TensorList levels, int64_t height, int64_t width) const {
    const at::Tensor& first = levels.front();
    const at::ScalarType type = first.is_floating_point() ? first.scalar_type() : at::kFloat;
    const at::Tensor output = allocate({rois_.size(0), first.size(1), height, width},
                                       first.options().dtype(type), format_of(first));
    if (output.numel() > 0) {
      run(check_.device(),
          RoiAlignForward{.input = pyramid_of(levels), .boxes = boxes_, .output = maps_of(output)});
    }
    return output;
  }

  // The maxima, or their argmax.
  at::Tensor maximum(const at::Tensor& input, int64_t height, int64_t width, Reduction reduction,
                     bool wants_argmax) const {
    // Half-precision features with float64 boxes are too rare to deserve kernels of their own.
    const bool widens = wants_argmax || rois_.scalar_type() == at::kDouble;
    const at::Tensor source = widens ? input.to(acc_type(input)) : input;
    const int64_t planes = wants_argmax ? RoiAlignMaximum::kArgmaxPlanes : 1;
    const at::Tensor output = allocate({rois_.size(0), input.size(1), planes * height, width},
                                       source.options(), format_of(input));
    if (output.numel() > 0) {
      run(check_.device(), RoiAlignMaximum{.input = pyramid_of(source),
                                           .boxes = boxes_,
                                           .reduction = reduction,
                                           .wants_argmax = wants_argmax,
                                           .bins = maps_of(output.narrow(2, 0, height)),
                                           .output = maps_of(output)});
    }
    return wants_argmax ? output : output.to(input.scalar_type());
  }

  // `sizes` has four numbers per level.
  std::vector<at::Tensor> backward(const at::Tensor& grad, at::IntArrayRef sizes,
                                   at::IntArrayRef channels_last) const {
    check_.pooled_gradient(grad, rois_.size(0), sizes[1]);
    std::vector<at::Tensor> levels;
    for (size_t i = 0; i < channels_last.size(); ++i) {
      levels.push_back(
          allocate(sizes.slice(4 * i, 4), grad.options(), format_if(channels_last[i])));
    }
    if (sizes[1] > 0) {
      const at::Tensor dense = as_dense(grad);
      run(check_.device(),
          RoiAlignBackward{
              .grad_output = maps_of(dense), .boxes = boxes_, .grad_input = pyramid_of(levels)});
    }
    return levels;
  }

 private:
  // On CUDA, the kernel does this.
  void check_given_levels(int64_t count) const {
    for (int64_t row = 0, rows = levels_.numel(); row < rows; ++row) {
      const int64_t level = boxes_.levels[row];
      check_.expect(level >= -1 && level < count, "levels of -1 or an index into the ", count,
                    " feature maps, got ", level, " in row ", row);
    }
  }

  const Checks& check_;
  at::Tensor rois_, levels_;
  RoiAlignBoxes boxes_;
};

}  // namespace detops
