#include "cuda/launch.cuh"
#include "ops/max_pool/max_pool.h"

namespace detops {
namespace {

using namespace cuda;

template <class T>
struct PoolWindow {
  MaxPoolWithIndices task;

  __device__ void operator()(int64_t index) const { task.pool_one<T>(task.output.voxel(index)); }
};

// Each input element gathers from the windows that hold it: no atomics, and no zero fill.
template <class T>
struct GatherGradient {
  MaxPoolBackward task;

  __device__ Taps windows_over(int axis, int64_t pixel) const {
    return task.window.axis[axis].windows_over(pixel, pixel + 1, task.grad_output.size[axis]);
  }

  __device__ void operator()(int64_t index) const {
    const Volume &input = task.grad_input, &output = task.grad_output;
    const Voxel v = input.voxel(index);
    const int64_t mine = Indexing{}.index(input, v.image, v.channel, input.pixel(v.z, v.y, v.x));
    const Taps zs = windows_over(0, v.z), ys = windows_over(1, v.y), xs = windows_over(2, v.x);
    AccType<T> sum = 0;
    for (int64_t z = zs.begin; z < zs.end; ++z) {
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        for (int64_t x = xs.begin; x < xs.end; ++x) {
          const int64_t at = output.offset({v.image, v.channel, z, y, x});
          if (task.indices[at] == mine) sum += static_cast<AccType<T>>(output.array.as<T>()[at]);
        }
      }
    }
    input.array.as<T>()[input.offset(v)] = static_cast<T>(sum);
  }
};

template <class T>
void pool(const Volume& input, const Window& window, const Volume& output, const Context& context) {
  for_each(output.numel(), context,
           PoolWindow<T>{{.input = input,
                          .window = window,
                          .indexing = {},
                          .output = output,
                          .indices = nullptr}});
}

// Pooling the rows first makes a k x k window cost 2k reads, for one more pass over memory.
template <class T>
void pool_separably(const Volume& input, Window window, const Volume& output, Context& context) {
  Volume rows = input;
  rows.size[2] = output.size[2];
  rows.array.data = context.scratch<T>(rows.numel());
  rows.image_stride = rows.channels * rows.pixels();
  rows.channel_stride = input.channels_innermost() ? 1 : rows.pixels();
  pool<T>(input, {{{}, {}, window.axis[2]}}, rows, context);
  window.axis[2] = {};
  pool<T>(rows, window, output, context);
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
        pool<T>(input, windows[i], outputs[i], context);
      }
    }
  });
}

template <>
void MaxPoolWithIndices::run<Target::kCuda>(Context& context) const {
  with_type(Numbers{}, input.array.dtype,
            [&]<class T>(T) { for_each(output.numel(), context, PoolWindow<T>{*this}); });
}

template <>
void MaxPoolBackward::run<Target::kCuda>(Context& context) const {
  with_type(Floats{}, grad_input.array.dtype,
            [&]<class T>(T) { for_each(grad_input.numel(), context, GatherGradient<T>{*this}); });
}

}  // namespace detops
