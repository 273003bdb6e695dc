// RoI max pooling: a box is snapped to whole pixels and cut into bins, and each bin is the largest
// of its pixels. Frameworks round differently on the way; that is all that tells them apart.
#pragma once

#include "core/box.h"
#include "core/maps.h"
#include "core/maximum.h"
#include "core/region.h"
#include "core/target.h"

namespace detops {

// kContinuous is mmcv's, which rounds only the edges of the bins.
enum class BinRule : uint8_t { kTorchvision, kNnapi, kNormalized, kContinuous };

DETOPS_INLINE OutOfRangeIndex out_of_range_of(BinRule rule) {
  return rule == BinRule::kNormalized ? OutOfRangeIndex::kPadding : OutOfRangeIndex::kRefused;
}

// Corners stay in floating point until they are clipped, so a huge box cannot overflow an int.
template <class Coord>
struct PixelAxis {
  Coord start, bin_size;
  int size;
  BinRule rule;

  static DETOPS_INLINE PixelAxis over(Coord low, Coord high, int bins, int size, BinRule rule) {
    if (rule == BinRule::kContinuous) {  // its bins round as NNAPI's do
      return {high > low ? low : Coord(0), max_of(high - low, Coord(0)) / bins, size,
              BinRule::kNnapi};
    }
    const bool normalized = rule == BinRule::kNormalized;
    const Coord first = normalized ? std::trunc(low * size) : std::round(low);
    const Coord length =
        normalized ? std::trunc(high * size) - first : std::round(high) - first + 1;
    return {first, max_of(length, Coord(1)) / bins, size, rule};
  }

  // The pixels of `bins`, clipped to the map.
  DETOPS_INLINE Span pixel_span(Span bins) const {
    const Coord low = bins.begin * bin_size, high = bins.end * bin_size;
    if (rule == BinRule::kNnapi) return clip(std::floor(low + start), std::ceil(high + start));
    return clip(start + std::floor(low),
                start + (rule == BinRule::kNormalized ? std::floor(high) : std::ceil(high)));
  }

 private:
  DETOPS_INLINE Span clip(Coord begin, Coord end) const {
    return {static_cast<int>(clamp<Coord>(begin, 0, size)),
            static_cast<int>(clamp<Coord>(end, 0, size))};
  }
};

struct RoiPool {
  static constexpr int kArgmaxPlanes = 2;

  Maps input;
  Array rois;  // [K, 5]
  double spatial_scale;
  BinRule rule;
  int64_t empty_value;
  bool wants_argmax;  // whether `output` takes the argmax; see Note [Argmax]
  Maps bins, output;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// Finds the maxima again and adds their gradients as it goes, in the order of ArgmaxBackward. Only
// for the CPU, and for sizes that fit.
struct RoiPoolBackward {
  RoiPool pool;  // with `input` in float32 or float64, and the gradient as `bins`
  Maps grad_input;

  // A thread holds a Block of channels of one box's bins, and two of a whole map.
  static bool fits(int64_t pixels, int64_t bins) { return pixels <= 3 << 16 && bins <= 3 << 15; }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

template <class Coord>
struct PixelMaximum {
  RoiPool task;

  DETOPS_INLINE Region<PixelAxis<Coord>> region_of(int64_t row) const {
    const Coord* roi = task.rois.as<Coord>() + 5 * row;
    const RoiStatus status = status_of_index(roi[0], task.input.batch, out_of_range_of(task.rule));
    if (status != RoiStatus::kPooled) return {status};
    const auto scale = static_cast<Coord>(task.spatial_scale);
    const Box<Coord> box{roi[1] * scale, roi[2] * scale, roi[3] * scale, roi[4] * scale};
    using Axis = PixelAxis<Coord>;
    const Axis y = Axis::over(box.y1, box.y2, task.bins.height, task.input.height, task.rule);
    const Axis x = Axis::over(box.x1, box.x2, task.bins.width, task.input.width, task.rule);
    if (!box.finite() || !all_finite(y.start, y.bin_size, x.start, x.bin_size)) {
      return {RoiStatus::kNonFinite};
    }
    return {status, 0, static_cast<int64_t>(roi[0]), y, x};
  }

  double cycles(const Region<PixelAxis<Coord>>& region) const {
    const int height = task.bins.height, width = task.bins.width;
    return 2.0 * (region.y.pixel_span({0, height}).size() + height) *
           (region.x.pixel_span({0, width}).size() + width);
  }

  static DETOPS_INLINE BinSpan bin_span(const PixelAxis<Coord>& axis, int bin) {
    return {bin, axis.pixel_span({bin, bin + 1})};
  }

  template <class Pack, int kPlanes, class Read>
  DETOPS_INLINE Maximum<Pack, kPlanes> maximum(const Region<PixelAxis<Coord>>& region, BinSpan row,
                                               BinSpan column, Read read) const {
    using Best = Maximum<Pack, kPlanes>;
    using Acc = typename Best::Lane;
    if (!region.pooled()) {
      const bool integers = task.input.dtype.integral();
      return Best::of_empty(integers ? Acc(0) : static_cast<Acc>(region.fill_value()));
    }
    const Span ys = row.members, xs = column.members;
    if (ys.empty() || xs.empty()) return Best::of_empty(static_cast<Acc>(task.empty_value));
    Best best(Pack(kLowest<Acc>), {static_cast<Acc>(ys.begin), static_cast<Acc>(xs.begin), 1});
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        best.update(read(y, x), {static_cast<Acc>(y), static_cast<Acc>(x), 1});
      }
    }
    return best;
  }
};

// Calls pool(Acc, Stored, planes, rule) with the template arguments that `task` needs.
template <class Pool>
void with_max_rule(const RoiPool& task, Pool pool) {
  using Values = std::integral_constant<int, 0>;
  using Argmax = std::integral_constant<int, RoiPool::kArgmaxPlanes>;
  with_type(ComputeTypes{}, task.rois.dtype, [&]<class Coord>(Coord) {
    const PixelMaximum<Coord> rule{task};
    if (task.wants_argmax) {
      with_type(ComputeTypes{}, task.input.dtype,
                [&]<class Acc>(Acc lane) { pool(lane, Types<Acc>{}, Argmax{}, rule); });
    } else if (task.input.dtype == kDType<int64_t>) {
      pool(int64_t{}, Types<int64_t>{}, Values{}, rule);
    } else if (task.input.dtype == kDType<double>) {
      pool(double{}, Types<double>{}, Values{}, rule);
    } else {
      pool(float{}, Types<float, Half, BFloat16, uint8_t, int8_t>{}, Values{}, rule);
    }
  });
}

}  // namespace detops
