// Max pooling with indices, and its backward.
#include <algorithm>

#include "cpu/interleave.h"
#include "cpu/runtime.h"
#include "ops/max_pool/max_pool.h"

namespace detops {

template <>
void MaxPool::run<kTarget>(Context&) const;

namespace {

// With the maxima known, an index is the first tap that equals one. Visiting the taps backwards
// makes that a branch-free select along a whole row, which the compiler vectorises.
template <class T, class Step>
DETOPS_INLINE void mark_matches(const T* __restrict taps, Step step, const T* __restrict maxima,
                                int64_t count, int64_t tap, int64_t* __restrict winners) {
  using L = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  for (int64_t i = 0; i < count; ++i) {
    const L value = taps[i * step];
    winners[i] = (value == static_cast<L>(maxima[i])) | (value != value) ? tap : winners[i];
  }
}

template <class T>
void locate_row(const MaxPoolWithIndices& task, int64_t image, int64_t channel, int64_t lanes,
                int64_t out_z, int64_t out_y) {
  const Volume &input = task.input, &output = task.output;
  const WindowAxis& across = task.window.axis[2];
  const int64_t width = output.size[2];
  const int64_t offset = output.offset(image, channel, output.pixel(out_z, out_y, 0));
  const T* maxima = output.array.as<T>() + offset;
  const T* plane = input.array.as<T>() + input.offset(image, channel, 0);
  // At first: the winning pixel less x * stride, which is the same all along the row for one tap.
  int64_t* winners = task.indices + offset;
  std::fill_n(winners, width * lanes, kLowest<int64_t>);

  const auto last_of = [](Taps taps) {
    return taps.begin +
           (ceil_div(greater<int64_t>(taps.end - taps.begin, 0), taps.step) - 1) * taps.step;
  };
  const Taps zs = task.window.axis[0].taps(out_z, input.size[0]);
  const Taps ys = task.window.axis[1].taps(out_y, input.size[1]);
  // Of the window's columns, those that some window of the row has on the map.
  WindowAxis widened = across;
  widened.pad -= (width - 1) * across.stride;
  const Taps shifts = widened.taps(0, input.size[2] + (width - 1) * across.stride);
  for (int64_t z = last_of(zs); z >= zs.begin; z -= zs.step) {
    for (int64_t y = last_of(ys); y >= ys.begin; y -= ys.step) {
      for (int64_t last_x = last_of(shifts); last_x >= shifts.begin; last_x -= shifts.step) {
        const int64_t shift = last_x - (width - 1) * across.stride;
        const int64_t first = shift < 0 ? ceil_div(-shift, across.stride) : 0;
        const int64_t end = lesser(width, ceil_div(input.size[2] - shift, across.stride));
        const int64_t tap = input.pixel(z, y, shift);
        const auto mark = [&](int64_t x, auto step, int64_t count) {
          mark_matches(plane + (tap + x * across.stride) * lanes, step, maxima + x * lanes, count,
                       tap, winners + x * lanes);
        };
        constexpr std::integral_constant<int, 1> kOne;
        if (across.stride == 1) {
          mark(first, kOne, (end - first) * lanes);
        } else if (lanes > 1) {
          for (int64_t x = first; x < end; ++x) mark(x, kOne, lanes);
        } else if (across.stride == 2) {
          mark(first, std::integral_constant<int, 2>{}, end - first);
        } else {
          mark(first, across.stride, end - first);
        }
      }
    }
  }

  const Volume shape = input;
  const Indexing indexing = task.indexing;
  for (int64_t x = 0; x < width; ++x, winners += lanes) {
    const int64_t start = x * across.stride;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      winners[lane] = indexing.index(shape, image, channel + lane, winners[lane] + start);
    }
  }
}

}  // namespace

template <>
void MaxPoolWithIndices::run<kTarget>(Context& context) const {
  MaxPool{input, 1, {window}, {output}}.run<kTarget>(context);
  const int64_t lanes = input.pixel_stride, groups = input.channels / lanes;
  const int64_t rows = output.size[0] * output.size[1];
  with_type(Numbers{}, input.array.dtype, [&]<class T>(T) {
    parallel_for(input.batch * groups * rows, 10.0 * output.size[2] * lanes,
                 [&](int64_t i, Stateless) {
                   const int64_t plane = i / rows, row = i % rows;
                   locate_row<T>(*this, plane / groups, plane % groups, lanes, row / output.size[1],
                                 row % output.size[1]);
                 });
  });
}

// A job owns a few channels of one image, so sums need no atomics and keep one order.
template <>
void MaxPoolBackward::run<kTarget>(Context&) const {
  const int64_t channels = grad_input.channels, pixels = grad_input.pixels();
  const int64_t most_lanes = grad_input.channels_innermost() ? 32 : 1;
  const int64_t groups = ceil_div(channels, most_lanes);
  const double cycles = most_lanes * (pixels + 4.0 * grad_output.pixels());
  with_type(Floats{}, grad_input.array.dtype, [&]<class T>(T) {
    using S = Sum<T>;
    parallel_for<Buffer<S>>(grad_input.batch * groups, cycles, [&](int64_t job, Buffer<S>& wide) {
      const int64_t image = job / groups, channel = job % groups * most_lanes;
      const int lanes = static_cast<int>(lesser(most_lanes, channels - channel));
      T* first = grad_input.array.as<T>() + grad_input.offset(image, channel, 0);
      const Strip strip{{first, kDType<T>},        pixels, grad_input.pixel_stride, lanes,
                        grad_input.channel_stride, 0};
      constexpr bool kInPlace = std::is_same_v<T, S>;
      S* sums = kInPlace ? strip.first.as<S>() : wide.reserve(pixels * lanes);
      const int64_t pitch = kInPlace ? grad_input.pixel_stride : lanes;
      kInPlace ? fill_with_zeros(strip) : void(std::fill_n(sums, pixels * lanes, S(0)));

      const Volume grad = grad_output;
      for (int64_t window = 0; window < grad.pixels(); ++window) {
        for (int lane = 0; lane < lanes; ++lane) {
          const int64_t at = grad.offset(image, channel + lane, window);
          const uint64_t pixel =
              static_cast<uint64_t>(indices[at]) - (image * channels + channel + lane) * pixels;
          if (pixel < static_cast<uint64_t>(pixels)) {
            sums[pixel * pitch + lane] += static_cast<S>(grad.array.as<T>()[at]);
          }
        }
      }
      if (!kInPlace) deinterleave(sums, lanes, strip);
    });
  });
}

}  // namespace detops
