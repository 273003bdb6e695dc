// What the CPU routes of the convolution share.
#pragma once

#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/product.h"
#include "cpu/vec_math.h"
#include "ops/conv2d/conv2d.h"

namespace detops {
inline namespace DETOPS_ISA {

void convolve_planar(const Conv2d& task);
void convolve_channels_last(const Conv2d& task);
void convolve_by_winograd(const Conv2d& task);

inline void convolve_directly(const Conv2d& task) {
  task.channels_last ? convolve_channels_last(task) : convolve_planar(task);
}

// The output itself, where there is no residual.
inline Maps residual_of(const Conv2d& task) {
  Maps maps = task.output;
  if (task.residual) maps.data = const_cast<float*>(task.residual);
  return maps;
}

// The first `count` numbers of a vector, and zeros after them.
DETOPS_INLINE FloatVec load_up_to(int64_t count, const float* from) {
  if (count >= kFloatLanes) [[likely]] {
    return load<FloatVec>(from);
  }
  return native::LaneMask({0, static_cast<int>(count)}).load(from);
}

// From a vector of sums to one of results.
struct Epilogue {
  FloatVec scale, bias;
  Activation activation;

  // For sums of one channel.
  static DETOPS_INLINE Epilogue of_channel(const Conv2d& task, int64_t channel) {
    return {task.scale ? task.scale[channel] : 1, task.bias ? task.bias[channel] : 0,
            task.activation};
  }

  // For sums with a channel in each lane.
  static DETOPS_INLINE Epilogue of_channels(const Conv2d& task, int64_t first) {
    const int64_t count = task.output.channels - first;
    return {task.scale ? load_up_to(count, task.scale + first) : FloatVec(1),
            task.bias ? load_up_to(count, task.bias + first) : FloatVec(0), task.activation};
  }

  // `residual` may be null, and otherwise has `count` numbers.
  DETOPS_INLINE FloatVec operator()(FloatVec sums, const float* residual, int64_t count) const {
    FloatVec x = fused_multiply_add(sums, scale, bias);
    if (residual) x = x + load_up_to(count, residual);
    if (activation == Activation::kRelu) return max_of(x, FloatVec(0));
    if (activation == Activation::kNone) return x;
    const FloatVec small = VecMath<float>::exp_of_negative(FloatVec(0) - x.abs());
    return select(x < FloatVec(0), x * small, x) / (FloatVec(1) + small);
  }
};

// Computes the outputs from `offset` on, whose first channel is `channel`. The product's rows are
// pixels in channels_last, and otherwise channels.
template <bool kChannelsLast>
DETOPS_FLATTEN void multiply_and_store(const Conv2d& task, const PanelProduct& product,
                                       int64_t channel, int64_t offset) {
  float* output = static_cast<float*>(task.output.data) + offset;
  const float* residual = task.residual ? task.residual + offset : nullptr;
  const int64_t stride = kChannelsLast ? task.output.channels : task.output.channel_stride;
  const auto fetch = [&](Span rows) {
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int i = 0; i < product.columns; i += kCacheLine / sizeof(float)) {
        __builtin_prefetch(output + row * stride + i, 1);
        if (residual) __builtin_prefetch(residual + row * stride + i);
      }
    }
  };
  const auto put = [&](const Epilogue& finish, int row, int i) {
    const int64_t at = row * stride + i, room = product.columns - i;
    const FloatVec sums = load<FloatVec>(product.sums + row * kPanelWidth + i);
    store_up_to(room, output + at, finish(sums, residual ? residual + at : nullptr, room));
  };
  // Channels are the outer loop, so that their scale and bias stay in registers.
  product.run(fetch, [&](Span rows) {
    if constexpr (kChannelsLast) {
      for (int i = 0; i < product.columns; i += kFloatLanes) {
        const Epilogue finish = Epilogue::of_channels(task, channel + i);
        for (int row = rows.begin; row < rows.end; ++row) put(finish, row, i);
      }
    } else {
      for (int row = rows.begin; row < rows.end; ++row) {
        const Epilogue finish = Epilogue::of_channel(task, channel + row);
        for (int i = 0; i < product.columns; i += kFloatLanes) put(finish, row, i);
      }
    }
  });
}

// Divides a product over threads. A job is a block of pixels or tiles, with some of the output
// channels. Where blocks are few, the channels are split too, so that a small map occupies every
// thread.
struct Division {
  int64_t block, blocks;  // the size of a block, and their number
  int64_t share, shares;  // the same for parts of the channels
  double cycles;

  // Each of `runs` has `length` items. A block has up to `most`, in multiples of `step`.
  Division(int64_t runs, int64_t length, int64_t step, int64_t most, int64_t parts, double cycles)
      : cycles(cycles) {
    const int threads = threads_for(cycles);
    int64_t per_run = ceil_div(length, most);
    // A few blocks are evened out over the threads, unless that would make them too small.
    if (runs == 1 && per_run >= threads) per_run = round_up<int64_t>(per_run, threads);
    block = round_up(ceil_div(length, per_run), step);
    blocks = runs * ceil_div(length, block);
    const bool is_even = blocks % threads == 0 || blocks >= 8 * threads;
    share = ceil_div(parts,
                     is_even ? 1 : ceil_div<int64_t>(threads * (blocks < threads ? 1 : 4), blocks));
    shares = ceil_div(parts, share);
  }

  // Calls body(block, its first part, the part after its last, state).
  template <class State, class Body>
  void for_each_job(int64_t parts, Body body) const {
    parallel_jobs<State>(blocks * shares, cycles, [&](int64_t job, State& state) {
      const int64_t first = job % shares * share;
      body(job / shares, first, min_of(first + share, parts), state);
    });
  }
};

inline double cycles_of_direct_route(const Conv2d& task) {
  return task.output.numel() * (0.5 + task.depth() / kMultiplyAddsPerCycle);
}

// How many floats of a packed operand stay in the second-level cache beside what streams past.
inline constexpr int64_t kCachedFloats = 64 << 10;

// Rows that share one pass over a deep panel, whose sums stay in the nearest cache.
inline constexpr int kRowsPerPass = 16 * kProductRows;

}  // namespace DETOPS_ISA
}  // namespace detops
