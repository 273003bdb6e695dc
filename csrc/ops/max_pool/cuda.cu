// A thread per window, or in backward per pixel. The usual call has floating-point values and
// 32-bit offsets, and there four channels share each thread's geometry.
//
// torch's kernels cannot stand in: they take the last NaN of a window where we take the first, and
// write indices even when nobody wants them.
#include "cuda/indexing.cuh"
#include "ops/max_pool/max_pool.h"

namespace detops {
namespace {

using namespace cuda;

template <class Index>
constexpr int kChannels = sizeof(Index) == 4 ? 4 : 1;

// One axis of the input, the windows and the output.
template <class Index>
struct Axis {
  Index size, windows, extent, stride, dilation, pad;
  Divisor<Index> by_stride, by_dilation;

  struct Range {
    Index begin, end;
  };

  static Axis of(const WindowAxis& axis, int64_t size, int64_t windows) {
    return {Index(size),
            Index(windows),
            Index(axis.extent()),
            Index(axis.stride),
            Index(axis.dilation),
            Index(axis.pad),
            Divisor<Index>(axis.stride),
            Divisor<Index>(axis.dilation)};
  }

  // The pixels of a window that are on the map. They are `dilation` apart.
  __device__ Range pixels_of(Index window) const {
    const Index start = window * stride - pad;
    const Index skipped = by_dilation.divide(max_of<Index>(-start, 0) + dilation - 1);
    return {start + skipped * dilation, min_of(start + extent, size)};
  }

  __device__ Range windows_over(Index pixel) const {
    return {by_stride.divide(max_of<Index>(pixel + pad - extent + stride, 0)),
            min_of(by_stride.divide(pixel + pad) + 1, windows)};
  }
};

template <class Index>
struct Strides {
  Index image, channel, pixel;
  Index next;  // from one of a thread's channels to the next

  static Strides of(const Volume& volume, int64_t channel_step) {
    return {Index(volume.image_stride), Index(volume.channel_stride), Index(volume.pixel_stride),
            Index(volume.channel_stride * channel_step)};
  }
};

template <class Index>
struct Geometry {
  Axis<Index> z, y, x;
  Strides<Index> input, output;
  Index channels, channel_step;
  // Threads count over one of the two volumes, with depth and height as one axis.
  int64_t threads;
  ElementOrder<Index> order;
  Divisor<Index> height;

  static Geometry of(const Volume& input, const Window& window, const Volume& output,
                     const Volume& counted) {
    const auto axis = [&](int i) {
      return Axis<Index>::of(window.axis[i], input.size[i], output.size[i]);
    };
    // A thread's channels are `step` apart, so a warp's are adjacent in channels_last. Where they
    // do not divide evenly, a few are done twice, which is cheaper than a test on every load.
    const int64_t step = input.channels / kChannels<Index>;
    const int64_t groups = input.channels - (kChannels<Index> - 1) * step;
    return {.z = axis(0),
            .y = axis(1),
            .x = axis(2),
            .input = Strides<Index>::of(input, step),
            .output = Strides<Index>::of(output, step),
            .channels = Index(input.channels),
            .channel_step = Index(step),
            .threads = input.batch * groups * counted.pixels(),
            .order = {groups, counted.size[0] * counted.size[1], counted.size[2],
                      counted.channels_innermost()},
            .height = Divisor<Index>(counted.size[1])};
  }

  struct Place {
    Index image, channel, z, y, x;
  };

  __device__ Place place_of(Index thread) const {
    auto [image, group, depth, column] = order.at(thread);
    const Index row = height.unravel(depth);
    return {image, group, depth, row, column};
  }

  __device__ Index input_pixel(Index depth, Index row, Index column) const {
    return (depth * y.size + row) * x.size + column;
  }

  __device__ Index output_pixel(Index depth, Index row, Index column) const {
    return (depth * y.windows + row) * x.windows + column;
  }

  // The index of a plane's first pixel, in the logical [N, C, ...] input.
  __device__ Index plane_index(Index image, Index channel) const {
    return (image * channels + channel) * input_pixel(z.size, 0, 0);
  }
};

template <class T, class Index, bool kIndices>
struct PoolWindow {
  Geometry<Index> geometry;
  const T* input;
  T* output;
  int64_t* indices;  // laid out like the output
  bool column_major;

  __device__ void operator()(Index thread) const {
    using Acc = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
    constexpr int kCount = kChannels<Index>;
    const Geometry<Index>& g = geometry;
    const auto at = g.place_of(thread);
    const auto zs = g.z.pixels_of(at.z), ys = g.y.pixels_of(at.y), xs = g.x.pixels_of(at.x);
    const bool empty = zs.begin >= zs.end || ys.begin >= ys.end || xs.begin >= xs.end;
    Acc best[kCount];
    Index argmax[kCount];
    DETOPS_UNROLL
    for (int c = 0; c < kCount; ++c) {
      best[c] = kLowest<Acc>;
      argmax[c] = empty ? kNoIndex : g.input_pixel(zs.begin, ys.begin, xs.begin);
    }

    const Index planes = at.image * g.input.image + at.channel * g.input.channel;
    DETOPS_ROLLED_ON_GPU
    for (Index z = zs.begin; z < zs.end && !empty; z += g.z.dilation) {
      DETOPS_ROLLED_ON_GPU
      for (Index y = ys.begin; y < ys.end; y += g.y.dilation) {
        const Index row = g.input_pixel(z, y, 0);
        DETOPS_ROLLED_ON_GPU
        for (Index pixel = row + xs.begin; pixel < row + xs.end; pixel += g.x.dilation) {
          DETOPS_UNROLL
          for (int c = 0; c < kCount; ++c) {
            const auto value =
                static_cast<Acc>(input[planes + pixel * g.input.pixel + c * g.input.next]);
            if (Order<Acc>::beats(value, best[c])) {
              best[c] = value;
              argmax[c] = pixel;
            }
          }
        }
      }
    }

    const Index first = at.image * g.output.image + at.channel * g.output.channel +
                        g.output_pixel(at.z, at.y, at.x) * g.output.pixel;
    DETOPS_UNROLL
    for (int c = 0; c < kCount; ++c) {
      output[first + c * g.output.next] = static_cast<T>(best[c]);
      if constexpr (kIndices) {
        indices[first + c * g.output.next] =
            empty ? kNoIndex
                  : g.plane_index(at.image, at.channel + c * g.channel_step) + reordered(argmax[c]);
      }
    }
  }

  __device__ Index reordered(Index pixel) const {
    if (!column_major) return pixel;
    const Index row = pixel / geometry.x.size, x = pixel % geometry.x.size;
    return (x * geometry.y.size + row % geometry.y.size) * geometry.z.size + row / geometry.y.size;
  }
};

// Each pixel gathers from the windows that hold it: no atomics, and no zero fill.
template <class T, class Index>
struct GatherGradient {
  Geometry<Index> geometry;
  const T* grad_output;
  const int64_t* indices;
  T* grad_input;

  __device__ void operator()(Index thread) const {
    constexpr int kCount = kChannels<Index>;
    const Geometry<Index>& g = geometry;
    const auto at = g.place_of(thread);
    const auto zs = g.z.windows_over(at.z);
    const auto ys = g.y.windows_over(at.y);
    const auto xs = g.x.windows_over(at.x);
    const Index pixel = g.input_pixel(at.z, at.y, at.x);
    const Index planes = at.image * g.output.image + at.channel * g.output.channel;
    AccType<T> sums[kCount] = {};
    DETOPS_ROLLED_ON_GPU
    for (Index z = zs.begin; z < zs.end; ++z) {
      DETOPS_ROLLED_ON_GPU
      for (Index y = ys.begin; y < ys.end; ++y) {
        DETOPS_ROLLED_ON_GPU
        for (Index x = xs.begin; x < xs.end; ++x) {
          DETOPS_UNROLL
          for (int c = 0; c < kCount; ++c) {
            const Index from =
                planes + g.output_pixel(z, y, x) * g.output.pixel + c * g.output.next;
            // Loaded whether or not it counts, so that it need not wait for the index.
            const auto gradient = static_cast<AccType<T>>(grad_output[from]);
            const bool won =
                indices[from] == g.plane_index(at.image, at.channel + c * g.channel_step) + pixel;
            sums[c] += won ? gradient : 0;
          }
        }
      }
    }
    const Index first =
        at.image * g.input.image + at.channel * g.input.channel + pixel * g.input.pixel;
    DETOPS_UNROLL
    for (int c = 0; c < kCount; ++c) grad_input[first + c * g.input.next] = static_cast<T>(sums[c]);
  }
};

// Calls body(geometry), in 32 bits if it can.
template <class T, class Body>
void with_geometry(const Volume& input, const Window& window, const Volume& output,
                   const Volume& counted, Body body) {
  if constexpr (!std::is_integral_v<T>) {
    int64_t largest = max_of(input.batch * input.image_stride, output.batch * output.image_stride);
    for (const WindowAxis& axis : window.axis) {
      largest =
          max_of(largest, max_of(axis.extent() + axis.pad, max_of(axis.stride, axis.dilation)));
    }
    for (int i = 0; i < 3; ++i) largest = max_of(largest, window.axis[i].span(output.size[i]));
    if (largest < 1 << 29 && input.channels >= kChannels<int>) {
      return body(Geometry<int>::of(input, window, output, counted));
    }
  }
  body(Geometry<int64_t>::of(input, window, output, counted));
}

template <class T, bool kIndices>
void pool(const Volume& input, const Window& window, const Volume& output, const Context& context,
          int64_t* indices = nullptr, Indexing indexing = {}) {
  with_geometry<T>(
      input, window, output, output, [&]<class Index>(const Geometry<Index>& geometry) {
        for_each<kMinBlocks<T, Index>, Index>(
            geometry.threads, context,
            PoolWindow<T, Index, kIndices>{geometry, input.array.as<T>(), output.array.as<T>(),
                                           indices, indexing.column_major});
      });
}

// Pooling the rows first makes a k x k window cost 2k reads, for one more pass over memory.
template <class T>
void pool_separably(const Volume& input, Window window, const Volume& output, Context& context) {
  Volume rows = input;
  rows.size[2] = output.size[2];
  rows.array.data = context.scratch<T>(rows.numel());
  rows.image_stride = rows.channels * rows.pixels();
  rows.channel_stride = input.channels_innermost() ? 1 : rows.pixels();
  pool<T, false>(input, {{{}, {}, window.axis[2]}}, rows, context);
  window.axis[2] = {};
  pool<T, false>(rows, window, output, context);
}

bool repays_two_passes(const Window& window) {
  const auto overlaps = [](const WindowAxis& axis) { return axis.kernel >= 5 * axis.stride; };
  return overlaps(window.axis[1]) && overlaps(window.axis[2]);
}

}  // namespace

template <>
void MaxPool::run<Target::kCuda>(Context& context) const {
  with_type(Numbers{}, input.array.dtype, [&]<class T>(T) {
    for (int i = 0; i < count; ++i) {
      if (repays_two_passes(windows[i])) {
        pool_separably<T>(input, windows[i], outputs[i], context);
      } else {
        pool<T, false>(input, windows[i], outputs[i], context);
      }
    }
  });
}

template <>
void MaxPoolWithIndices::run<Target::kCuda>(Context& context) const {
  with_type(Numbers{}, input.array.dtype,
            [&]<class T>(T) { pool<T, true>(input, window, output, context, indices, indexing); });
}

template <>
void MaxPoolBackward::run<Target::kCuda>(Context& context) const {
  with_type(Floats{}, grad_input.array.dtype, [&]<class T>(T) {
    with_geometry<T>(grad_input, window, grad_output, grad_input,
                     [&]<class Index>(const Geometry<Index>& geometry) {
                       for_each<kMinBlocks<T, Index>, Index>(
                           geometry.threads, context,
                           GatherGradient<T, Index>{geometry, grad_output.array.as<T>(), indices,
                                                    grad_input.array.as<T>()});
                     });
  });
}

}  // namespace detops
