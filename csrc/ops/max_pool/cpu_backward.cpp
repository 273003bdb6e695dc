// A job owns a band of rows of the gradient. It sums in cache, from the windows that overlap the
// band and in their order.
#include <algorithm>

#include "cpu/interleave.h"
#include "cpu/runtime.h"
#include "ops/max_pool/max_pool.h"

namespace detops {
namespace {

constexpr int64_t kBandElements = 16 << 10;

template <class T>
void sum_band(const MaxPoolBackward& task, const Voxel corner, int64_t rows,
              Buffer<Sum<T>>& buffer) {
  const Volume input = task.grad_input, output = task.grad_output;
  const int64_t lanes = input.pixel_stride, plane = input.pixels(), width = output.size[2];
  const auto pixels = static_cast<uint64_t>(rows * input.size[2]);
  const Strip band = Strip::flat(input.from(corner), static_cast<int64_t>(pixels) * lanes);
  constexpr bool kInPlace = std::is_same_v<T, Sum<T>>;
  Sum<T>* sums = kInPlace ? band.first.as<Sum<T>>() : buffer.reserve(band.pixels);
  std::fill_n(sums, band.pixels, 0);

  const uint64_t first =
      Indexing{}.index(input, corner.image, corner.channel, input.pixel(corner.z, corner.y, 0));
  const Taps zs = task.window.axis[0].windows_over(corner.z, corner.z + 1, output.size[0]);
  const Taps ys = task.window.axis[1].windows_over(corner.y, corner.y + rows, output.size[1]);
  for (int64_t z = zs.begin; z < zs.end && ys.begin < ys.end; ++z) {
    const int64_t offset = output.offset({corner.image, corner.channel, z, ys.begin, 0});
    const int64_t count = (ys.end - ys.begin) * width;
    const int64_t* indices = task.indices + offset;
    const T* grad = output.array.as<T>() + offset;
    auto add_windows = [=](auto lanes) mutable {
      for (int64_t window = 0; window < count; ++window) {
        for (int64_t lane = 0; lane < lanes; ++lane, ++indices, ++grad) {
          const uint64_t pixel = *indices - first - lane * plane;
          // What lies outside the band adds zero to its last pixel, which spares a branch.
          const Sum<T> term[] = {0, static_cast<Sum<T>>(*grad)};
          sums[lesser(pixel, pixels - 1) * lanes + lane] += term[pixel < pixels];
        }
      }
    };
    lanes == 1 ? add_windows(std::integral_constant<int, 1>{}) : add_windows(lanes);
  }
  if (!kInPlace) deinterleave(sums, 1, band);
}

}  // namespace

template <>
void MaxPoolBackward::run<kTarget>(Context&) const {
  const int64_t row_length = grad_input.size[2] * grad_input.pixel_stride;
  const int64_t height = grad_input.size[1];
  const int64_t rows =
      lesser(greater(kBandElements / row_length, 2 * window.axis[1].extent()), height);
  const int64_t bands = ceil_div(height, rows);
  const int64_t groups = grad_input.channels / grad_input.pixel_stride;
  const int64_t jobs = grad_input.batch * groups * grad_input.size[0] * bands;
  with_type(Floats{}, grad_input.array.dtype, [&]<class T>(T) {
    parallel_for<Buffer<Sum<T>>>(jobs, 2.0 * rows * row_length, [&](int64_t job, auto& buffer) {
      const int64_t y = rows * take_digit(job, bands), z = take_digit(job, grad_input.size[0]);
      sum_band<T>(*this, {job / groups, job % groups, z, y, 0}, lesser(rows, height - y), buffer);
    });
  });
}

}  // namespace detops
