#include "cuda/launch.cuh"
#include "ops/max_pool/max_pool.h"

namespace detops {
namespace {

using namespace cuda;

struct Voxel {
  int64_t image, channel, z, y, x;
};

// Counts in the order of memory, so that neighbouring threads touch neighbours.
__device__ __forceinline__ Voxel voxel_at(const Volume& volume, int64_t index) {
  Voxel voxel{};
  if (volume.channels_innermost()) voxel.channel = take_digit(index, volume.channels);
  voxel.x = take_digit(index, volume.size[2]);
  voxel.y = take_digit(index, volume.size[1]);
  if (volume.size[0] > 1) voxel.z = take_digit(index, volume.size[0]);
  if (!volume.channels_innermost()) voxel.channel = take_digit(index, volume.channels);
  voxel.image = index;
  return voxel;
}

__device__ __forceinline__ int64_t offset_of(const Volume& volume, const Voxel& v) {
  return volume.offset(v.image, v.channel, volume.pixel(v.z, v.y, v.x));
}

template <class T, bool kIndices>
struct PoolWindow {
  MaxPoolWithIndices task;

  __device__ void operator()(int64_t index) const {
    const Voxel v = voxel_at(task.output, index);
    const T* plane = task.input.array.as<T>() + task.input.offset(v.image, v.channel, 0);
    const auto best = window_maximum(task.input, plane, task.window, v.z, v.y, v.x);
    const int64_t offset = offset_of(task.output, v);
    task.output.array.as<T>()[offset] = static_cast<T>(best.value);
    if constexpr (kIndices) {
      task.indices[offset] = task.indexing.index(task.input, v.image, v.channel, best.pixel);
    }
  }
};

// Each input element gathers from the windows that hold it: no atomics, and no zero fill.
template <class T>
struct GatherGradient {
  MaxPoolBackward task;

  __device__ Taps windows_over(int axis, int64_t pixel) const {
    const WindowAxis& window = task.window.axis[axis];
    int64_t last = pixel + window.pad;
    int64_t first = greater<int64_t>(last - window.extent() + window.stride, 0);
    take_digit(first, window.stride);
    take_digit(last, window.stride);
    return {first, lesser(last + 1, task.grad_output.size[axis]), 1};
  }

  __device__ void operator()(int64_t index) const {
    const Volume &input = task.grad_input, &output = task.grad_output;
    const Voxel v = voxel_at(input, index);
    const int64_t mine = Indexing{}.index(input, v.image, v.channel, input.pixel(v.z, v.y, v.x));
    const Taps zs = windows_over(0, v.z), ys = windows_over(1, v.y), xs = windows_over(2, v.x);
    Sum<T> sum = 0;
    for (int64_t z = zs.begin; z < zs.end; ++z) {
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        for (int64_t x = xs.begin; x < xs.end; ++x) {
          const int64_t at = offset_of(output, {v.image, v.channel, z, y, x});
          if (task.indices[at] == mine) sum += static_cast<Sum<T>>(output.array.as<T>()[at]);
        }
      }
    }
    input.array.as<T>()[offset_of(input, v)] = static_cast<T>(sum);
  }
};

template <class T>
void pool(const Volume& input, const Window& window, const Volume& output, const Context& context) {
  for_each(output.numel(), context, PoolWindow<T, false>{{input, window, {}, output, nullptr}});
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
      repays_two_passes(windows[i]) ? pool_separably<T>(input, windows[i], outputs[i], context)
                                    : pool<T>(input, windows[i], outputs[i], context);
    }
  });
}

template <>
void MaxPoolWithIndices::run<Target::kCuda>(Context& context) const {
  with_type(Numbers{}, input.array.dtype,
            [&]<class T>(T) { for_each(output.numel(), context, PoolWindow<T, true>{*this}); });
}

template <>
void MaxPoolBackward::run<Target::kCuda>(Context& context) const {
  with_type(Floats{}, grad_input.array.dtype,
            [&]<class T>(T) { for_each(grad_input.numel(), context, GatherGradient<T>{*this}); });
}

}  // namespace detops
