// The bins of roi_align's two maximum modes. A sample off the map counts as 0.
#pragma once

#include "core/maximum.h"
#include "ops/roi_align/roi_align.h"

namespace detops {

template <class Real>
struct SampleMaximum {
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

  static DETOPS_INLINE Cut cut(const BinAxis<Real>& axis, int bin) {
    return {bin, axis.samples_near(bin, {0, axis.size})};
  }

  template <class Pack, int kPlanes, class Read>
  DETOPS_INLINE Maximum<Pack, kPlanes> maximum(const Region<BinAxis<Real>>& region, Cut down,
                                               Cut across, Read read) const {
    using Best = Maximum<Pack, kPlanes>;
    using L = typename Best::Lane;
    if (!region.pooled()) return Best::of_nothing(region.blank());
    const auto [i, ys] = down;
    const auto [j, xs] = across;
    if (ys.empty() || xs.empty()) return Best::of_nothing(0);

    // Samples off the map come in the order of the grid too: before, between or after the rows.
    Best best = Best::of_nothing(0);
    bool started = ys.begin > 0 || xs.begin > 0;
    const bool by_term = task.reduction == Reduction::kLargestTerm;
    for (int row = ys.begin; row < ys.end; ++row) {
      const Sample<Real> y = region.y.locate(region.y.position(i, row));
      for (int column = xs.begin; column < xs.end; ++column) {
        const Sample<Real> x = region.x.locate(region.x.position(j, column));
        Pack value(0);
        for (int corner = 0; corner < 4; ++corner) {
          const int below = corner / 2, right = corner % 2;
          const int pixel_y = lesser(y.low + below, region.y.size - 1);
          const int pixel_x = lesser(x.low + right, region.x.size - 1);
          const auto weight = static_cast<L>((below ? y.fraction : 1 - y.fraction) *
                                             (right ? x.fraction : 1 - x.fraction));
          value = (by_term ? Pack(0) : value) + Pack(weight) * read(pixel_y, pixel_x);
          if (!by_term && corner < 3) continue;
          using Source = typename Best::Source;
          const Source from = by_term
                                  ? Source{static_cast<L>(pixel_y), static_cast<L>(pixel_x), weight}
                                  : Source{static_cast<L>(y.low + y.fraction),
                                           static_cast<L>(x.low + x.fraction), 1};
          started ? best.offer(value, from) : void(best = Best(value, from));
          started = true;
        }
      }
      if (xs.end < region.x.samples || (row + 1 == ys.end && ys.end < region.y.samples)) {
        best.offer(Pack(0), {kNowhere, 0, 0});
      }
    }
    return best;
  }
};

// Calls pool(L, Stored, planes, rule) with the template arguments that `task` needs.
template <class Pool>
void with_max_rule(const RoiAlignMaximum& task, Pool pool) {
  with_type(Reals{}, task.boxes.rois.dtype, [&]<class Real>(Real) {
    with_type(Reals{}, summed_in(task.input.level[0].dtype), [&]<class L>(L lane) {
      const SampleMaximum<Real> rule{task};
      task.locate ? pool(lane, Types<L>{},
                         std::integral_constant<int, RoiAlignMaximum::kWinnerPlanes>{}, rule)
                  : pool(lane, FloatsSummedIn<L>{}, std::integral_constant<int, 0>{}, rule);
    });
  });
}

}  // namespace detops
