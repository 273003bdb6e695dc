// A job takes one bin of every box, in a few channels whose planes stay in cache.
//
// A bin reads too few pixels of a plane to repay a transpose into vectors. So forward feeds each
// tap to the independent sums of several channels.
#include "ops/ps_roi/bin_taps.h"

namespace detops {
namespace {

template <class T, class Taps>
DETOPS_OUTLINE void pool_long_bin(const Maps& input, const Bins<Taps>& bins, const BinGroup& group,
                                  int64_t box) {
  // Spare sums repeat the last channel, so that the loop has a fixed length.
  const T* planes[kGroup];
  for (int c = 0; c < kGroup; ++c) {
    const BinGroup one = bins.part_of(group, min_of(c, group.channels - 1), 1);
    planes[c] = input.at<T>(bins.image(box), one.slice);
  }
  double sums[kGroup] = {};
  bins.taps.for_each(box, group.i, group.j, [&](int y, int x, double weight) {
    const int64_t pixel = input.offset(0, 0, y, x);
    DETOPS_UNROLL
    for (int c = 0; c < kGroup; ++c) {
      sums[c] = multiply_add(weight, double{load<AccType<T>>(planes[c] + pixel)}, sums[c]);
    }
  });
  for (int c = 0; c < group.channels; ++c) {
    *bins.pooled.template at<T>(box, group.channel + c, group.i, group.j) =
        static_cast<T>(static_cast<AccType<T>>(sums[c]));
  }
}

template <class T, int kChannels, class Taps>
DETOPS_OUTLINE void pool_group(const Maps input, const Bins<Taps>& bins, const BinGroup group) {
  using Acc = AccType<T>;
  const Maps output = bins.pooled;
  const int64_t step = output.area() * input.channel_stride;
  for (const int64_t box : bins.boxes) {
    if (bins.has_long_sums(box)) [[unlikely]] {
      pool_long_bin<T>(input, bins, group, box);
      continue;
    }
    Acc sums[kChannels] = {};
    const T* plane = input.at<T>(bins.image(box), group.slice);
    bins.taps.for_each(box, group.i, group.j, [&](int y, int x, Acc weight) {
      const T* pixel = plane + input.offset(0, 0, y, x);
      DETOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        sums[c] = multiply_add(weight, load<Acc>(pixel + c * step), sums[c]);
      }
    });
    DETOPS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      *output.at<T>(box, group.channel + c, group.i, group.j) =
          convert<T>(sums[c] + bins.taps.fill(box));
    }
  }
}

template <class T, class Taps>
void pool_slab(const Maps& input, const Bins<Taps>& bins, const Slabs<AccType<T>>& slabs,
               const Slab slab, Buffer<AccType<T>>& buffer) {
  using Acc = AccType<T>;
  const auto boxes = bins.boxes_of(slab.image);
  if (boxes.empty()) return;
  Acc* copy = buffer.reserve(slabs.size(slab));
  slabs.for_each_row(slab, bins.group(slab.first_group), copy,
                     [](const Strip& strip, Acc* packs) { interleave(strip, packs, kGroup); });
  const Maps output = bins.pooled;
  const int64_t width = input.width, step = slab.step();
  for (int bin = 0; bin < slab.bins; ++bin) {
    const BinGroup group = bins.group(slab.first_group + bin);
    for (const int64_t box : boxes) {
      if (bins.has_long_sums(box)) [[unlikely]] {
        pool_long_bin<T>(input, bins, group, box);
        continue;
      }
      Acc sums[kGroup] = {};
      bins.taps.for_each(box, group.i, group.j, [&](int y, int x, Acc weight) {
        add_to_group(sums, weight, copy + (y * width + x) * step + bin * kGroup);
      });
      for (int c = 0; c < group.channels; ++c) {
        *output.at<T>(box, group.channel + c, group.i, group.j) =
            convert<T>(sums[c] + bins.taps.fill(box));
      }
    }
  }
}

template <class T, class Taps>
void pool(const Maps& input, const Bins<Taps>& bins) {
  using Acc = AccType<T>;
  if (const Slabs<Acc> slabs(input, bins.pooled); slabs.suit() && !bins.are_sparse(input)) {
    host.mark("detops route: slab");
    return parallel_jobs<Buffer<Acc>>(
        slabs.count(), bins.cycles + input.numel(),
        [&](int64_t i, auto& buffer) { pool_slab<T>(input, bins, slabs, slabs[i], buffer); });
  }
  parallel_for(bins.groups(), bins.cycles / bins.groups(), [&](int64_t index, Stateless) {
    const BinGroup group = bins.group(index);
    // Each width is another copy of the loop, so only the usual dtypes on a CPU get them all.
    constexpr int kWidest = std::is_same_v<T, float> || std::is_same_v<T, BFloat16> ? kGroup : 2;
    if (group.channels == kGroup) return pool_group<T, kGroup>(input, bins, group);
    for (int c = 0; c < group.channels; c += kWidest) {
      with_constant<kWidest>(min_of(kWidest, group.channels - c), [&](auto width) {
        pool_group<T, width()>(input, bins, bins.part_of(group, c, width));
      });
    }
  });
}

}  // namespace

template <>
void PsForward::run<kTarget>(Context&) const {
  with_bins(input, rois, output, [&]<class T>(T, const auto& bins) { pool<T>(input, bins); });
}

}  // namespace detops
