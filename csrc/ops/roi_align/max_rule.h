// The bins of roi_align's two maximum modes. A sample off the map counts as 0.
#pragma once

#include "core/maximum.h"
#include "ops/roi_align/roi_align.h"

namespace detops {

template <class Real, Reduction kReduction>
struct SampleMaximum {
  static constexpr int kWinnerPlanes = winner_planes(kReduction);

  RoiAlignMaximum task;

  DETOPS_INLINE Region<BinAxis<Real>> place(int64_t box) const {
    return task.boxes.template place<Real>(box, task.input, task.bins);
  }

  double reads(const Region<BinAxis<Real>>& region) const {
    const auto along = [](const BinAxis<Real>& axis, double bins) {
      return lesser(bins * axis.samples, greater(2.0 * axis.size, bins * 1024));
    };
    return 8 * along(region.y, task.bins.height) * along(region.x, task.bins.width);
  }

  template <class Pack, int kPlanes, class Read>
  DETOPS_INLINE Maximum<Pack, kPlanes> maximum(const Region<BinAxis<Real>>& region, int i, int j,
                                               Read read) const {
    using Best = Maximum<Pack, kPlanes>;
    using L = typename Best::Lane;
    if (!region.pooled()) return Best::of_nothing(region.blank());
    const Span ys = region.y.samples_near(i, {0, region.y.size});
    const Span xs = region.x.samples_near(j, {0, region.x.size});
    if (ys.empty() || xs.empty()) return Best::of_nothing(0);

    Best best = Best::of_nothing(0);
    bool started = ys.begin > 0 || xs.begin > 0;
    const auto offer = [&](const Pack& value, typename Best::Source from) {
      started ? best.offer(value, from) : void(best = Best(value, from));
      started = true;
    };
    for (int row = ys.begin; row < ys.end; ++row) {
      const Sample<Real> y = region.y.locate(region.y.position(i, row));
      for (int column = xs.begin; column < xs.end; ++column) {
        const Sample<Real> x = region.x.locate(region.x.position(j, column));
        Pack sum(0);
        DETOPS_UNROLL
        for (int corner = 0; corner < 4; ++corner) {
          const int below = corner / 2, right = corner % 2;
          const int pixel_y = lesser(y.low + below, region.y.size - 1);
          const int pixel_x = lesser(x.low + right, region.x.size - 1);
          const auto weight = static_cast<L>((below ? y.fraction : 1 - y.fraction) *
                                             (right ? x.fraction : 1 - x.fraction));
          const Pack term = Pack(weight) * read(pixel_y, pixel_x);
          if constexpr (kReduction == Reduction::kLargestTerm) {
            offer(term, {static_cast<L>(pixel_y), static_cast<L>(pixel_x), weight});
          } else {
            sum = sum + term;
          }
        }
        if constexpr (kReduction == Reduction::kLargestSample) {
          offer(sum, {static_cast<L>(y.low + y.fraction), static_cast<L>(x.low + x.fraction), 1});
        }
      }
      if (xs.end < region.x.samples) offer(Pack(0), {kNowhere, 0, 0});
    }
    if (ys.end < region.y.samples) offer(Pack(0), {kNowhere, 0, 0});
    return best;
  }
};

// Calls pool(L, Stored, planes, rule) with the template arguments that `task` needs.
template <class Pool>
void with_max_rule(const RoiAlignMaximum& task, Pool pool) {
  const auto with_rule = [&]<class Rule>(const Rule& rule) {
    const auto with_planes = [&](auto lane, auto stored) {
      task.locate ? pool(lane, stored, std::integral_constant<int, Rule::kWinnerPlanes>{}, rule)
                  : pool(lane, stored, std::integral_constant<int, 0>{}, rule);
    };
    task.input.level[0].dtype == kDType<double> ? with_planes(double{}, Types<double>{})
                                                : with_planes(float{}, Types<float>{});
  };
  with_type(Reals{}, task.boxes.rois.dtype, [&]<class Real>(Real) {
    task.reduction == Reduction::kLargestSample
        ? with_rule(SampleMaximum<Real, Reduction::kLargestSample>{task})
        : with_rule(SampleMaximum<Real, Reduction::kLargestTerm>{task});
  });
}

}  // namespace detops
