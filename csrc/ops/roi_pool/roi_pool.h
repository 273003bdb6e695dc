// RoI max pooling: a box is snapped to whole pixels and cut into bins, and each bin is the largest
// of its pixels. Three frameworks round differently on the way; that is all that tells them apart.
#pragma once

#include "core/box.h"
#include "core/maps.h"
#include "core/maximum.h"
#include "core/region.h"
#include "core/target.h"

namespace detops {

enum class BinRule : uint8_t { kTorchvision, kNnapi, kNormalized };

DETOPS_INLINE StrayIndex stray_of(BinRule rule) {
  return rule == BinRule::kNormalized ? StrayIndex::kPadding : StrayIndex::kRefused;
}

// Corners stay real numbers, which no box can overflow.
template <class Real>
struct PixelAxis {
  Real start, bin_size;
  int size;
  BinRule rule;

  static DETOPS_INLINE PixelAxis over(Real low, Real high, int bins, int size, BinRule rule) {
    const bool normalized = rule == BinRule::kNormalized;
    const Real first = normalized ? std::trunc(low * size) : std::round(low);
    const Real length = normalized ? std::trunc(high * size) - first : std::round(high) - first + 1;
    return {first, greater(length, Real(1)) / bins, size, rule};
  }

  // The pixels of `bins`, clipped to the map.
  DETOPS_INLINE Span reach(Span bins) const {
    const Real low = bins.begin * bin_size, high = bins.end * bin_size;
    if (rule == BinRule::kNnapi) return clip(std::floor(low + start), std::ceil(high + start));
    return clip(start + std::floor(low),
                start + (rule == BinRule::kNormalized ? std::floor(high) : std::ceil(high)));
  }

 private:
  DETOPS_INLINE Span clip(Real begin, Real end) const {
    return {static_cast<int>(clamp<Real>(begin, 0, size)),
            static_cast<int>(clamp<Real>(end, 0, size))};
  }
};

struct RoiPool {
  static constexpr int kWinnerPlanes = 2;

  Maps input;
  Array rois;  // [K, 5]
  double spatial_scale;
  BinRule rule;
  int64_t empty_value;
  bool locate;  // whether `output` takes the winners; see Note [Winners]
  Maps bins, output;

  template <Target>
  void run(Context&) const;
};

template <class Real>
struct PixelMaximum {
  RoiPool task;

  DETOPS_INLINE Region<PixelAxis<Real>> place(int64_t row) const {
    const Real* roi = task.rois.as<Real>() + 5 * row;
    const Fate fate = fate_of_index(roi[0], task.input.batch, stray_of(task.rule));
    if (fate != Fate::kPooled) return {fate};
    const auto scale = static_cast<Real>(task.spatial_scale);
    const Box<Real> box{roi[1] * scale, roi[2] * scale, roi[3] * scale, roi[4] * scale};
    using Axis = PixelAxis<Real>;
    const Axis y = Axis::over(box.y1, box.y2, task.bins.height, task.input.height, task.rule);
    const Axis x = Axis::over(box.x1, box.x2, task.bins.width, task.input.width, task.rule);
    if (!box.finite() || !all_finite(y.start, y.bin_size, x.start, x.bin_size)) {
      return {Fate::kNonFinite};
    }
    return {fate, 0, static_cast<int64_t>(roi[0]), y, x};
  }

  double reads(const Region<PixelAxis<Real>>& region) const {
    const int height = task.bins.height, width = task.bins.width;
    return 2.0 * (region.y.reach({0, height}).size() + height) *
           (region.x.reach({0, width}).size() + width);
  }

  static DETOPS_INLINE Cut cut(const PixelAxis<Real>& axis, int bin) {
    return {bin, axis.reach({bin, bin + 1})};
  }

  template <class Pack, int kPlanes, class Read>
  DETOPS_INLINE Maximum<Pack, kPlanes> maximum(const Region<PixelAxis<Real>>& region, Cut row,
                                               Cut column, Read read) const {
    using Best = Maximum<Pack, kPlanes>;
    using L = typename Best::Lane;
    if (!region.pooled()) {
      const bool integers = task.input.dtype.integral();
      return Best::of_nothing(integers ? L(0) : static_cast<L>(region.blank()));
    }
    const Span ys = row.members, xs = column.members;
    if (ys.empty() || xs.empty()) return Best::of_nothing(static_cast<L>(task.empty_value));
    Best best(Pack(kLowest<L>), {static_cast<L>(ys.begin), static_cast<L>(xs.begin), 1});
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) {
        best.offer(read(y, x), {static_cast<L>(y), static_cast<L>(x), 1});
      }
    }
    return best;
  }
};

// Calls pool(L, Stored, planes, rule) with the template arguments that `task` needs.
template <class Pool>
void with_max_rule(const RoiPool& task, Pool pool) {
  using Values = std::integral_constant<int, 0>;
  using Winners = std::integral_constant<int, RoiPool::kWinnerPlanes>;
  with_type(Reals{}, task.rois.dtype, [&]<class Real>(Real) {
    const PixelMaximum<Real> rule{task};
    if (task.input.dtype == kDType<int64_t>) {
      return pool(int64_t{}, Types<int64_t>{}, Values{}, rule);
    }
    if (task.input.dtype == kDType<double>) {
      return task.locate ? pool(double{}, Types<double>{}, Winners{}, rule)
                         : pool(double{}, Types<double>{}, Values{}, rule);
    }
    task.locate ? pool(float{}, Types<float>{}, Winners{}, rule)
                : pool(float{}, Types<float, Half, BFloat16, uint8_t, int8_t>{}, Values{}, rule);
  });
}

}  // namespace detops
