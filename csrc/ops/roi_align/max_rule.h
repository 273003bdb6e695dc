// The bins of roi_align's two maximum modes. A sample off the map counts as 0.
#pragma once

#include "core/maximum.h"
#include "ops/roi_align/roi_align.h"

namespace detops {

template <class Coord>
struct SampleMaximum {
  RoiAlignMaximum task;

  DETOPS_INLINE Region<BinAxis<Coord>> region_of(int64_t box) const {
    return task.boxes.template region_of<Coord>(box, task.input, task.bins);
  }

  double cycles(const Region<BinAxis<Coord>>& region) const {
    const auto along = [](const BinAxis<Coord>& axis, double bins) {
      return min_of(bins * axis.samples, max_of(2.0 * axis.size, bins * 1024));
    };
    return 8 * along(region.y, task.bins.height) * along(region.x, task.bins.width);
  }

  static DETOPS_INLINE BinSpan bin_span(const BinAxis<Coord>& axis, int bin) {
    return {bin, axis.samples_near(bin, {0, axis.size})};
  }

  template <class Pack, int kPlanes, class Read>
  DETOPS_INLINE Maximum<Pack, kPlanes> maximum(const Region<BinAxis<Coord>>& region, BinSpan down,
                                               BinSpan across, Read read) const {
    using Best = Maximum<Pack, kPlanes>;
    using Acc = typename Best::Lane;
    if (!region.pooled()) return Best::of_empty(region.fill_value());
    const auto [i, ys] = down;
    const auto [j, xs] = across;
    if (ys.empty() || xs.empty()) return Best::of_empty(0);

    // Samples off the map come in the order of the grid too: before, between or after the rows.
    Best best = Best::of_empty(0);
    bool started = ys.begin > 0 || xs.begin > 0;
    const bool by_term = task.reduction == Reduction::kLargestTerm;
    for (int row = ys.begin; row < ys.end; ++row) {
      const Sample<Coord> y = region.y.sample_at(region.y.position(i, row));
      for (int column = xs.begin; column < xs.end; ++column) {
        const Sample<Coord> x = region.x.sample_at(region.x.position(j, column));
        Pack value(0);
        for (int corner = 0; corner < 4; ++corner) {
          const int below = corner / 2, right = corner % 2;
          const int pixel_y = min_of(y.low + below, region.y.size - 1);
          const int pixel_x = min_of(x.low + right, region.x.size - 1);
          const auto weight = static_cast<Acc>((below ? y.fraction : 1 - y.fraction) *
                                               (right ? x.fraction : 1 - x.fraction));
          value = (by_term ? Pack(0) : value) + Pack(weight) * read(pixel_y, pixel_x);
          if (!by_term && corner < 3) continue;
          using Argmax = typename Best::Argmax;
          const Argmax from =
              by_term ? Argmax{static_cast<Acc>(pixel_y), static_cast<Acc>(pixel_x), weight}
                      : Argmax{static_cast<Acc>(y.low + y.fraction),
                               static_cast<Acc>(x.low + x.fraction), 1};
          if (started) {
            best.update(value, from);
          } else {
            best = Best(value, from);
          }
          started = true;
        }
      }
      if (xs.end < region.x.samples || (row + 1 == ys.end && ys.end < region.y.samples)) {
        best.update(Pack(0), {kNoIndex, 0, 0});
      }
    }
    return best;
  }
};

// Calls pool(Acc, Stored, planes, rule) with the template arguments that `task` needs.
template <class Pool>
void with_max_rule(const RoiAlignMaximum& task, Pool pool) {
  with_type(ComputeTypes{}, task.boxes.rois.dtype, [&]<class Coord>(Coord) {
    with_type(ComputeTypes{}, acc_dtype(task.input.level[0].dtype), [&]<class Acc>(Acc lane) {
      const SampleMaximum<Coord> rule{task};
      if (task.wants_argmax) {
        pool(lane, Types<Acc>{}, std::integral_constant<int, RoiAlignMaximum::kArgmaxPlanes>{},
             rule);
      } else {
        using Stored = std::conditional_t<sizeof(Coord) == 8, Types<Acc>, FloatsWithAcc<Acc>>;
        pool(lane, Stored{}, std::integral_constant<int, 0>{}, rule);
      }
    });
  });
}

}  // namespace detops
