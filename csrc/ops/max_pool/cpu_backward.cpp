// A job owns a band of rows of the gradient. It sums in cache, from the windows that overlap the
// band and in their order.
#include <algorithm>

#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "cpu/parallel.h"
#include "cpu/vec.h"
#include "ops/max_pool/max_pool.h"

namespace detops {
namespace {

constexpr int64_t kBandElements = 16 << 10;

template <class Acc>
struct BandOfSums {
  static constexpr int64_t kRun = 256;

  Acc* sums;
  uint64_t pixels;
  int64_t lanes;
  uint64_t first, plane;  // the index of its first element, and from one lane to the next

  // Adds `count` gradients: the windows of one channel, or else the channels of one window.
  template <class T>
  DETOPS_INLINE void add(const int64_t* indices, const T* grad, int64_t count) const {
    const int64_t lane_step = lanes > 1;
    for (int64_t start = 0; start < count; start += kRun) {
      // Offsets are computed first, in a loop that vectorises. An index outside the band adds zero
      // to its last pixel.
      uint64_t offsets[kRun];
      Acc terms[kRun];
      const int64_t length = min_of(kRun, count - start);
      for (int64_t i = 0; i < length; ++i) {
        const int64_t lane = (start + i) * lane_step;
        const uint64_t pixel = indices[start + i] - first - lane * plane;
        const Acc term = convert<Acc>(grad[start + i]);
        offsets[i] = min_of(pixel, pixels - 1) * lanes + lane;
        terms[i] = pixel < pixels ? term : 0;
      }
      for (int64_t i = 0; i < length; ++i) sums[offsets[i]] += terms[i];
    }
  }
};

template <class T>
void sum_band(const MaxPoolBackward& task, const Voxel corner, int64_t rows,
              Buffer<AccType<T>>& buffer) {
  using Acc = AccType<T>;
  constexpr bool kInPlace = std::is_same_v<T, Acc>;
  const Volume &input = task.grad_input, &output = task.grad_output;
  const int64_t lanes = input.pixel_stride, pixels = rows * input.size[2];
  const Strip strip = Strip::flat(input.from(corner), pixels * lanes);
  const int64_t first =
      task.indexing.index(input, corner.image, corner.channel, input.pixel(corner.z, corner.y, 0));
  const BandOfSums<Acc> band{kInPlace ? strip.first.as<Acc>() : buffer.reserve(strip.pixels),
                             static_cast<uint64_t>(pixels), lanes, static_cast<uint64_t>(first),
                             static_cast<uint64_t>(task.indexing.channel_step(input))};
  std::fill_n(band.sums, strip.pixels, 0);

  const Taps zs = task.window.axis[0].windows_over(corner.z, corner.z + 1, output.size[0]);
  const Taps ys = task.window.axis[1].windows_over(corner.y, corner.y + rows, output.size[1]);
  const int64_t count = (ys.end - ys.begin) * output.size[2] * lanes;
  const int64_t step = lanes > 1 ? lanes : count;
  for (int64_t z = zs.begin; z < zs.end && count > 0; ++z) {
    const int64_t offset = output.offset({corner.image, corner.channel, z, ys.begin, 0});
    for (int64_t i = offset; i < offset + count; i += step) {
      band.add(task.indices + i, output.array.as<T>() + i, step);
    }
  }
  if (!kInPlace) deinterleave(band.sums, 1, strip);
}

}  // namespace

template <>
void MaxPoolBackward::run<kTarget>(Context&) const {
  const int64_t row_length = grad_input.size[2] * grad_input.pixel_stride;
  const int64_t height = grad_input.size[1];
  const int64_t rows =
      min_of(max_of(kBandElements / row_length, 2 * window.axis[1].extent()), height);
  const int64_t bands = ceil_div(height, rows);
  const int64_t groups = grad_input.channels / grad_input.pixel_stride;
  const int64_t jobs = grad_input.batch * groups * grad_input.size[0] * bands;
  with_type(Floats{}, grad_input.array.dtype, [&]<class T>(T) {
    parallel_for<Buffer<AccType<T>>>(jobs, 2.0 * rows * row_length, [&](int64_t job, auto& buffer) {
      const int64_t y = rows * unravel(job, bands), z = unravel(job, grad_input.size[0]);
      sum_band<T>(*this, {job / groups, job % groups, z, y, 0}, min_of(rows, height - y), buffer);
    });
  });
}

}  // namespace detops
