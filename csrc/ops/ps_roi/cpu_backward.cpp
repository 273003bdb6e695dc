// A job owns a few slices of one image. They are written whole, so the job can afford to sum in
// vectors and transpose once. Every route adds the same terms in the same order.
#include "ops/ps_roi/bin_taps.h"

namespace detops {
namespace {

// Adds the gradients of one bin onto `sums`, which has kWidth channels every `step` elements.
template <class T, int kWidth, class Taps>
DETOPS_OUTLINE void add_bin(const Bins<Taps>& bins, const BinGroup group, int64_t image,
                            AccType<T>* sums, int64_t width, int64_t step) {
  using Acc = AccType<T>;
  const Maps pooled = bins.pooled;
  const auto boxes = bins.boxes_of(image);
  // Gradients are gathered for many boxes first, so that their cache misses overlap, and no vector
  // is read straight after its lanes were written.
  constexpr size_t kAtOnce = 64;
  Acc gradients[kAtOnce][kWidth] = {};
  for (size_t first = 0; first < boxes.size(); first += kAtOnce) {
    const auto some = boxes.subspan(first, min_of(kAtOnce, boxes.size() - first));
    for (size_t k = 0; k < some.size(); ++k) {
      for (int c = 0; c < min_of(group.channels, kWidth); ++c) {
        gradients[k][c] = load<Acc>(pooled.at<T>(some[k], group.channel + c, group.i, group.j));
      }
    }
    for (size_t k = 0; k < some.size(); ++k) {
      bins.taps.for_each(some[k], group.i, group.j, [&](int y, int x, Acc weight) {
        add_to_group<kWidth>(sums + (y * width + x) * step, weight, gradients[k]);
      });
    }
  }
}

template <class T, class Taps>
void backward_by_slabs(const Bins<Taps>& bins, const Slabs<AccType<T>>& slabs, const Maps& output) {
  using Acc = AccType<T>;
  host.mark("detops route: slab");
  parallel_jobs<Buffer<Acc>>(
      slabs.count(), bins.cycles + output.numel(), [&](int64_t index, auto& buffer) {
        const Slab slab = slabs[index];
        Acc* sums = buffer.reserve(slabs.size(slab));
        std::fill_n(sums, slabs.size(slab), Acc(0));
        for (int bin = 0; bin < slab.bins; ++bin) {
          add_bin<T, kGroup>(bins, bins.group(slab.first_group + bin), slab.image,
                             sums + bin * kGroup, output.width, slab.step());
        }
        slabs.for_each_row(
            slab, bins.group(slab.first_group), sums,
            [](const Strip& strip, Acc* packs) { deinterleave(packs, kGroup, strip); });
      });
}

template <class T, int kWidth, class Taps>
void sum_and_transpose(const Bins<Taps>& bins, const BinGroup group, int64_t image,
                       const Maps& output, Buffer<AccType<T>>& buffer) {
  Strip strip = Strip::of_image(output, image, group.slice, group.channels, image);
  strip.channel_stride *= bins.pooled.area();
  AccType<T>* sums = buffer.reserve(output.area() * kWidth);
  std::fill_n(sums, output.area() * kWidth, 0);
  add_bin<T, kWidth>(bins, group, image, sums, output.width, kWidth);
  deinterleave(sums, kWidth, strip);
}

template <class T, class Taps>
void backward(const Bins<Taps>& bins, const Maps& output) {
  using Acc = AccType<T>;
  const bool by_groups =
      bins.pooled.channels > 1 && output.area() * kGroup * int64_t{sizeof(Acc)} <= kMaxPixelBytes;
  const Slabs<Acc> slabs(output, bins.pooled);
  const bool in_place =
      std::is_same_v<T, Acc> && (bins.are_sparse(output) || !(by_groups || slabs.suit()));
  if (in_place) {
    parallel_zero(output.data, output.numel() * output.dtype.bytes);
  } else if (slabs.suit()) {
    return backward_by_slabs<T>(bins, slabs, output);
  }
  const int64_t jobs = output.batch * bins.groups();
  const double cycles = bins.cycles + (in_place ? 0 : output.numel());
  parallel_for<Buffer<Acc>>(jobs, cycles / jobs, [&](int64_t job, auto& buffer) {
    const BinGroup group = bins.group(job % bins.groups());
    const int64_t image = job / bins.groups();
    if (by_groups && !in_place)
      return sum_and_transpose<T, kGroup>(bins, group, image, output, buffer);
    for (int c = 0; c < group.channels; ++c) {
      const BinGroup one = bins.part_of(group, c, 1);
      if (in_place) {
        add_bin<T, 1>(bins, one, image, output.at<Acc>(image, one.slice), output.width,
                      output.dense_pixel_stride());
      } else {
        sum_and_transpose<T, 1>(bins, one, image, output, buffer);
      }
    }
  });
}

}  // namespace

template <>
void PsBackward::run<kTarget>(Context&) const {
  with_bins(grad_input, rois, grad_output,
            [&]<class T>(T, const auto& bins) { backward<T>(bins, grad_input); });
}

}  // namespace detops
