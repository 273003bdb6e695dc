#include <ATen/ops/_make_per_tensor_quantized_tensor.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "binding/binding.h"
#include "ops/roi_align/roi_align.h"

namespace detops {
namespace {

// The level of the pyramid paper, rounded step by step as torchvision rounds it.
struct LevelRule {
  double canonical_scale = 224;
  int64_t canonical_level = 4;
  std::optional<at::Tensor> given;  // a level for each box, which overrides the rule

  // Found by bisection, so that the kernels compare areas and need no logarithm of their own.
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
class Pooler {
 public:
  Pooler(const Checks& check, const at::Tensor& rois, int64_t batch, at::ArrayRef<double> scales,
         int64_t sampling_ratio, Convention convention, LevelRule rule = {})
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

void check_input(const Checks& check, const char* name, const at::Tensor& input) {
  check.maps(name, input, Elements::kNumbersOrBool);
  const at::ScalarType type = input.scalar_type();
  check.expect(input.is_floating_point() || type == at::kByte || type == at::kBool, name,
               " of dtype float32, float64, float16, bfloat16, uint8 or bool, got ", type);
}

void check_levels(const Checks& check, at::IntArrayRef sizes, size_t levels, size_t scales) {
  check.within("a number of feature maps", static_cast<int64_t>(levels), 1, kMaxLevels);
  check.expect(scales == levels && sizes.size() == 4 * levels,
               "one of spatial_scales for each of the ", levels, " feature maps, got ", scales);
  for (size_t i = 0; i < levels; ++i) {
    check.map_sizes("features", sizes.slice(4 * i, 4));
    check.expect(sizes.slice(4 * i, 2) == sizes.slice(0, 2),
                 "features of one batch size and channel count, got ", sizes.slice(0, 4), " and ",
                 sizes.slice(4 * i, 4));
  }
}

Convention convention_of(bool aligned, bool normalized = false) {
  return normalized ? Convention::kNormalized
         : aligned  ? Convention::kAligned
                    : Convention::kLegacy;
}

template <bool kArgmax>
at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                     int64_t height, int64_t width, int64_t sampling_ratio, bool aligned,
                     std::string_view mode) {
  const Checks check("roi_align", input);
  check_input(check, "input", input);
  const auto reduction = check.option<Reduction>("mode", mode,
                                                 {{"avg", Reduction::kMean},
                                                  {"max", Reduction::kLargestSample},
                                                  {"onnx_max", Reduction::kLargestTerm}});
  check.expect(!kArgmax || reduction != Reduction::kMean, "a mode that has an argmax, got 'avg'");
  if (reduction != Reduction::kMean) check.floating("input", input);
  check.output_size(height, width);
  const Pooler pooler(check, rois, input.size(0), spatial_scale, sampling_ratio,
                      convention_of(aligned));
  return reduction == Reduction::kMean ? pooler.average(input, height, width)
                                       : pooler.maximum(input, height, width, reduction, kArgmax);
}

// Pooling is linear, so the codes are pooled as they are. A sample off the map is a real zero, so
// the zero point counts only for the share of each bin that is on it.
at::Tensor quantized_roi_align(const at::Tensor& input, const at::Tensor& rois,
                               double spatial_scale, int64_t height, int64_t width,
                               int64_t sampling_ratio, bool aligned, std::string_view mode) {
  const Checks check("roi_align", input);
  const at::ScalarType type = input.scalar_type();
  check.expect(input.is_quantized() && input.qscheme() == at::kPerTensorAffine &&
                   (type == at::kQUInt8 || type == at::kQInt8 || type == at::kQInt32),
               "input of quint8, qint8 or qint32 with one scale, where any argument is quantized");
  check.expect(mode == "avg", "the mode 'avg' for quantized input, got '", mode, "'");
  const at::Tensor boxes = rois.is_quantized() ? rois.dequantize() : rois;
  const auto pool = [&](const at::Tensor& maps) {
    return roi_align<false>(maps, boxes, spatial_scale, height, width, sampling_ratio, aligned,
                            mode);
  };
  const at::Tensor codes =
      at::from_blob(input.data_ptr(), input.sizes(), input.strides(), c10::toUnderlying(type));
  const at::ScalarType wide = input.element_size() == 1 ? at::kFloat : at::kDouble;
  const at::Tensor pooled = pool(codes.scalar_type() == at::kByte ? codes : codes.to(wide));
  const at::Tensor on_map =
      pool(pooled.new_ones({}).expand({input.size(0), 1, input.size(2), input.size(3)}));
  pooled.add_(on_map.neg_().add_(1), input.q_zero_point())
      .nan_to_num_(input.q_zero_point())
      .round_();
  if (type == at::kQInt32) pooled.clamp_(INT32_MIN, INT32_MAX);  // weights add up only nearly to 1
  return at::_make_per_tensor_quantized_tensor(pooled.to(codes.scalar_type()), input.q_scale(),
                                               input.q_zero_point());
}

at::Tensor roi_align_normalized(const at::Tensor& input, const at::Tensor& rois,
                                double spatial_scale, int64_t height, int64_t width,
                                int64_t sampling_ratio) {
  const Checks check("roi_align_normalized", input);
  check_input(check, "input", input);
  check.output_size(height, width);
  return Pooler(check, rois, input.size(0), spatial_scale, sampling_ratio, Convention::kNormalized)
      .average(input, height, width);
}

at::Tensor roi_align_backward(const at::Tensor& grad, const at::Tensor& rois,
                              at::IntArrayRef input_size, bool channels_last, double spatial_scale,
                              int64_t sampling_ratio, bool aligned, bool normalized) {
  const Checks check("_roi_align_backward", grad);
  check.map_sizes("input", input_size);
  return Pooler(check, rois, input_size[0], spatial_scale, sampling_ratio,
                convention_of(aligned, normalized))
      .backward(grad, input_size, int64_t{channels_last})[0];
}

at::Tensor multi_scale_roi_align(at::TensorList features, const at::Tensor& rois,
                                 at::ArrayRef<double> spatial_scales, int64_t height, int64_t width,
                                 int64_t sampling_ratio, bool aligned, double canonical_scale,
                                 int64_t canonical_level, const std::optional<at::Tensor>& levels) {
  const Checks check("multi_scale_roi_align", features.empty() ? rois : features.front());
  std::vector<int64_t> sizes;
  for (const at::Tensor& level : features) {
    check_input(check, "features", level);
    check.expect(level.dtype() == features.front().dtype(), "features of one dtype, got ",
                 features.front().scalar_type(), " and ", level.scalar_type());
    sizes.insert(sizes.end(), level.sizes().begin(), level.sizes().end());
  }
  check_levels(check, sizes, features.size(), spatial_scales.size());
  check.output_size(height, width);
  return Pooler(check, rois, sizes[0], spatial_scales, sampling_ratio, convention_of(aligned),
                {canonical_scale, canonical_level, levels})
      .average(features, height, width);
}

std::vector<at::Tensor> multi_scale_roi_align_backward(
    const at::Tensor& grad, const at::Tensor& rois, at::IntArrayRef sizes,
    at::IntArrayRef channels_last, at::ArrayRef<double> spatial_scales, int64_t sampling_ratio,
    bool aligned, double canonical_scale, int64_t canonical_level,
    const std::optional<at::Tensor>& levels) {
  const Checks check("_multi_scale_roi_align_backward", grad);
  check_levels(check, sizes, channels_last.size(), spatial_scales.size());
  return Pooler(check, rois, sizes[0], spatial_scales, sampling_ratio, convention_of(aligned),
                {canonical_scale, canonical_level, levels})
      .backward(grad, sizes, channels_last);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width, int sampling_ratio, bool aligned, str mode='avg') -> Tensor",
         TORCH_FN(roi_align<false>));
  m.impl("roi_align", c10::DispatchKey::QuantizedCPU, TORCH_FN(quantized_roi_align));
  define(m,
         "roi_align_normalized(Tensor input, Tensor rois, float spatial_scale, "
         "SymInt pooled_height, SymInt pooled_width, int sampling_ratio) -> Tensor",
         TORCH_FN(roi_align_normalized));
  define(m,
         "multi_scale_roi_align(Tensor[] features, Tensor rois, float[] spatial_scales, "
         "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned, "
         "float canonical_scale, int canonical_level, Tensor? levels=None) -> Tensor",
         TORCH_FN(multi_scale_roi_align));
  define_without_gradient(
      m,
      "_roi_align_winners(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned, str mode) -> Tensor",
      TORCH_FN(roi_align<true>));
  define(m,
         "_roi_align_backward(Tensor grad, Tensor rois, SymInt[] input_size, bool channels_last, "
         "float spatial_scale, int sampling_ratio, bool aligned, bool normalized) -> Tensor",
         TORCH_FN(roi_align_backward));
  define(m,
         "_multi_scale_roi_align_backward(Tensor grad, Tensor rois, SymInt[] sizes, "
         "int[] channels_last, float[] spatial_scales, int sampling_ratio, bool aligned, "
         "float canonical_scale, int canonical_level, Tensor? levels=None) -> Tensor[]",
         TORCH_FN(multi_scale_roi_align_backward));
}

}  // namespace detops
