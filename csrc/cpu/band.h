// The pixels that a box's kernel works on: in a tensor, or in a band. See Note [Routes].
#pragma once

#include <algorithm>
#include <bit>

#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "cpu/schedule.h"
#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {

// One image, stored as T and seen as a Pack of channels per pixel.
template <class T, class P>
struct Pixels {
  using Pack = P;

  T* data;
  int64_t origin, row_stride, pixel_stride;
  int row_mask;  // wraps the rows of a band

  static Pixels of(const Maps& maps, int64_t image, int64_t channel) {
    return {static_cast<T*>(maps.data), maps.offset(image, channel), maps.row_stride,
            maps.pixel_stride, -1};
  }

  DETOPS_INLINE int64_t row(int y) const { return origin + (y & row_mask) * row_stride; }
  DETOPS_INLINE T* at(int64_t row, int x) const { return data + (row + x * pixel_stride); }
  DETOPS_INLINE Pack read(int64_t row, int x) const { return load<Pack>(at(row, x)); }
};

// Stores the sum of weight * image(y, x) over for_each_tap(visit(y, x, weight)).
// See Note [Long sums].
template <class Image, class Acc, class ForEachTap>
DETOPS_OUTLINE void store_long_sum(Acc* to, const Image& image, ForEachTap for_each_tap) {
  constexpr int kWidth = kLanes<typename Image::Pack>;
  double sums[kWidth] = {};
  for_each_tap([&](int y, int x, double weight) {
    Acc values[kWidth];
    store(values, image.read(image.row(y), x));
    for (int i = 0; i < kWidth; ++i) sums[i] += weight * values[i];
  });
  for (int i = 0; i < kWidth; ++i) to[i] = static_cast<Acc>(sums[i]);
}

// The gradients of one box's bins in row-major order, a Pack each.
template <class Pack>
struct Gradients {
  const LaneOf<Pack>* first;
  int64_t stride;
  int64_t next;  // elements from here to those of the next box

  // Each read prefetches the same bin of the next box, which hides that wait behind the arithmetic.
  DETOPS_INLINE Pack read(int64_t bin) const {
    prefetch<Pack>(first + bin * stride + next);
    return load<Pack>(first + bin * stride);
  }
};

// A ring of rows of one job's map, with the job's channels innermost.
template <class Pack>
class Band {
 public:
  using Acc = LaneOf<Pack>;

  Band(const Maps& maps, const Job& job, Buffer<Acc>& memory)
      : maps_(maps), job_(job), live_{job.rows.begin, job.rows.begin} {
    const int64_t row_stride = int64_t{job.columns.size()} * kLanes<Pack>;
    const int ring = static_cast<int>(std::bit_ceil(static_cast<unsigned>(job.band_height)));
    const bool wraps = ring < job.rows.size();
    const int64_t corner =
        int64_t{job.columns.begin} * kLanes<Pack> + (wraps ? 0 : job.rows.begin * row_stride);
    pixels_ = {memory.reserve(min_of(ring, job.rows.size()) * row_stride), -corner, row_stride,
               kLanes<Pack>, wraps ? ring - 1 : -1};
  }

  const Pixels<Acc, Pack>& pixels() const { return pixels_; }

  // For reading: brings in the rows that `footprint` needs.
  void load_for(const Footprint& footprint) {
    if (footprint.empty()) return;
    for (int y = max_of(live_.end, footprint.row_bucket()); y < footprint.rows.end; ++y) {
      interleave(strip(y), row(y), kLanes<Pack>);
    }
    live_.end = max_of(live_.end, footprint.rows.end);
  }

  // For summing: writes out the rows that no box will touch again, and clears those that
  // `footprint` is the first to touch.
  void clear_for(const Footprint& footprint) {
    flush_above(footprint.row_bucket());
    for (; live_.end < min_of(footprint.rows.end, job_.rows.end); ++live_.end) {
      std::fill_n(row(live_.end), pixels_.row_stride, Acc(0));
    }
  }

  void flush_above(int end) {
    for (; live_.begin < end; ++live_.begin) {
      if (live_.empty()) {
        fill_with_zeros(strip(live_.begin));
      } else {
        Strip out = strip(live_.begin);
        out.streams = worth_streaming(maps_);
        deinterleave(row(live_.begin), kLanes<Pack>, out);
      }
    }
    live_.end = max_of(live_.end, live_.begin);
  }

 private:
  Acc* row(int y) const { return pixels_.at(pixels_.row(y), job_.columns.begin); }

  Strip strip(int y) const {
    return Strip::of_row(maps_, job_.image, job_.first_channel, static_cast<int>(job_.channels), y,
                         job_.columns);
  }

  const Maps& maps_;
  const Job job_;
  Pixels<Acc, Pack> pixels_;
  Span live_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
