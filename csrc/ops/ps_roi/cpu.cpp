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
      footprint.cycles = 40 + 4.0 * rows.size() * plans.plans[box].depth;
    }
  }

  // Calls visit(y, x, weight).
  template <class Visit>
  DETOPS_INLINE void for_each_tap(int64_t box, Visit visit) const {
    const TapPlan<L>& plan = plans_.plans[box];
    const auto rows = plan.taps_of_row(i_);
    plan.for_each_column_tap(j_, [&](int x, L weight) {
      for (const Tap<L>& row : rows) visit(row.index, x, row.weight * weight);
    });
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

// In channels_last, a slice has one element in each cache line, so it pays to transpose first.
Maps planar_like(Maps maps, Context& context) {
  maps.data = context.scratch<char>(maps.numel() * maps.dtype.bytes);
  maps.pixel_stride = 1, maps.row_stride = maps.width, maps.channel_stride = maps.area();
  maps.image_stride = maps.channels * maps.area();
  return maps;
}

template <class L>
void copy_maps(const Maps& from, const Maps& to) {
  constexpr int kRun = 2 * kLanes<Block<L>>;
  const int64_t runs = ceil_div(from.channels, kRun);
  parallel_for<Buffer<L>>(
      from.batch * runs * from.height, 1.0 * kRun * from.width,
      [&](int64_t image, Buffer<L>& buffer) {
        const int y = take_digit(image, from.height);
        const int64_t channel = kRun * take_digit(image, runs);
        const int channels = static_cast<int>(lesser<int64_t>(kRun, from.channels - channel));
        L* packs = buffer.reserve(int64_t{kRun} * from.width);
        interleave(Strip::of_row(from, image, channel, channels, y, {0, from.width}), packs, kRun);
        deinterleave(packs, kRun, Strip::of_row(to, image, channel, channels, y, {0, to.width}));
      });
}

template <class L>
void pool(PsForward task, Context& context) {
  if (task.input.channels_innermost() && task.output.numel() > task.input.numel() / 128) {
    const Maps given = std::exchange(task.input, planar_like(task.input, context));
    copy_maps<L>(given, task.input);
  }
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
void spread(const PsBackward& task, Context& context) {
  const Maps planar = task.grad_input.channels_innermost() ? planar_like(task.grad_input, context)
                                                           : task.grad_input;
  for_each_bin<L>(planar, task.rois, task.grad_output, [](const Bin<L>& bin, const TapPlans<L>&) {
    const auto spread_box = [&]<class Image>(int64_t box, const L* tile, const Image image,
                                             Span rows, L*) {
      const auto gradient = load<typename Image::Pack>(tile);
      bin.for_each_tap(box, [&](int y, int x, L weight) {
        if (rows.contains(y)) add_scaled(image.at(image.row(y), x), weight, gradient);
      });
    };
    spread_regions<L>(bin.pixel, bin.footprints, Pyramid::of(bin.slice), 0, spread_box);
  });
  if (planar.data != task.grad_input.data) copy_maps<L>(planar, task.grad_input);
}

}  // namespace

template <>
void PsForward::run<kTarget>(Context& context) const {
  output.dtype == kDType<double> ? pool<double>(*this, context) : pool<float>(*this, context);
}

template <>
void PsBackward::run<kTarget>(Context& context) const {
  grad_input.dtype == kDType<double> ? spread<double>(*this, context)
                                     : spread<float>(*this, context);
}

}  // namespace detops
