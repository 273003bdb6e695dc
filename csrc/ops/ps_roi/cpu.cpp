// Each bin is a pooling of its own, of its slice of the channels to a single pixel. Bins go to
// threads, and the usual routes bring a slice's channels into vectors.
#include "cpu/regions.h"
#include "cpu/tap_plan.h"
#include "ops/ps_roi/ps_roi.h"

namespace detops {
namespace {

template <class L>
class Bin {
 public:
  Bin(const TapPlans<L>& plans, const Maps& maps, const Maps& pooled, int64_t index)
      : slice(maps),
        pixel(pooled),
        footprints(plans.footprints),
        plans_(plans),
        i_(static_cast<int>(index / pooled.width)),
        j_(static_cast<int>(index % pooled.width)) {
    slice.data = maps.bytes_at(0, index);
    slice.channels = pooled.channels;
    slice.channel_stride *= pooled.area();
    pixel.data = pooled.bytes_at(0, 0, i_, j_);
    pixel.height = pixel.width = 1;
    for (size_t box = 0; box < footprints.size(); ++box) {
      const auto rows = plans.plans[box].taps_of_row(i_);
      Footprint& footprint = footprints[box];
      footprint.rows = rows.empty() ? Span{} : Span{rows.front().index, rows.back().index + 1};
      footprint.cycles = 4.0 + 1.0 * rows.size() * plans.plans[box].depth;
    }
  }

  // Calls visit(y, x, weight).
  template <class Visit>
  DETOPS_INLINE void for_each_tap(int64_t box, Visit visit) const {
    const TapPlan<L>& plan = plans_.plans[box];
    const Tap<L>* slots = plan.slot_taps.data() + int64_t{j_} * plan.depth;
    const auto rows = plan.taps_of_row(i_);
    for (int k = 0; k < plan.depth && slots[k].index >= plan.kFirstColumnSlot; ++k) {
      const int x = plan.columns[slots[k].index - plan.kFirstColumnSlot];
      for (const Tap<L>& row : rows) visit(row.index, x, row.weight * slots[k].weight);
    }
  }

  Maps slice, pixel;
  std::vector<Footprint> footprints;

 private:
  const TapPlans<L>& plans_;
  int i_, j_;
};

template <class L, class Body>
void for_each_bin(const Maps& maps, const PsRois& rois, const Maps& pooled, Body body) {
  std::optional<TapPlans<L>> plans;
  with_boxes(rois, [&]<class Real>(Real, const auto& boxes) {
    plans.emplace(Pyramid::of(maps), pooled, 0,
                  [&](int64_t box) { return boxes.template place<Real>(box, maps, pooled); });
  });
  parallel_jobs<Stateless>(
      pooled.area(), 20.0 * pooled.numel() + maps.numel(),
      [&](int64_t index, Stateless) { body(Bin<L>(*plans, maps, pooled, index), *plans); });
}

template <class L>
void pool(const PsForward& task) {
  for_each_bin<L>(
      task.input, task.rois, task.output, [](const Bin<L>& bin, const TapPlans<L>& plans) {
        const auto pool_box = [&]<class Image>(int64_t box, const Image image, L* tile, L*) {
          typename Image::Pack sum(plans.plans[box].fill);
          bin.for_each_tap(box, [&](int y, int x, L weight) {
            sum = multiply_add(weight, image.read(image.row(y), x), sum);
          });
          store(tile, sum);
        };
        pool_regions<L, FloatsSummedIn<L>>(Pyramid::of(bin.slice), bin.footprints, bin.pixel, 0,
                                           pool_box);
      });
}

template <class L>
void spread(const PsBackward& task) {
  for_each_bin<L>(
      task.grad_input, task.rois, task.grad_output, [](const Bin<L>& bin, const TapPlans<L>&) {
        const auto spread_box = [&]<class Image>(int64_t box, const L* tile, const Image image,
                                                 Span rows, L*) {
          const auto gradient = load<typename Image::Pack>(tile);
          bin.for_each_tap(box, [&](int y, int x, L weight) {
            if (rows.contains(y)) add_scaled(image.at(image.row(y), x), weight, gradient);
          });
        };
        spread_regions<L>(bin.pixel, bin.footprints, Pyramid::of(bin.slice), 0, spread_box);
      });
}

}  // namespace

template <>
void PsForward::run<kTarget>(Context&) const {
  output.dtype == kDType<double> ? pool<double>(*this) : pool<float>(*this);
}

template <>
void PsBackward::run<kTarget>(Context&) const {
  grad_input.dtype == kDType<double> ? spread<double>(*this) : spread<float>(*this);
}

}  // namespace detops
