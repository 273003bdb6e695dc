// Pools boxes from their separable taps. See Note [Separable taps].
//
// A block takes a patch of one box's bins and a run of channels. One warp tabulates the patch's
// taps in shared memory; then each thread sums one bin for four channels at a time.
#pragma once

#include "cuda/regions.cuh"

namespace detops::cuda {

inline constexpr int kPatch = 16;  // bins per axis
inline constexpr int kQuad = 4;    // channels per thread

template <class Acc>
struct TapTable {
  static constexpr int kDepth = 32;

  // Bins vary fastest, so that threads on neighbouring bins use different banks.
  int pixel[kDepth][kPatch];
  Acc weight[kDepth][kPatch];
  int count[kPatch];

  // Returns whether all the taps fitted.
  template <class Axis>
  __device__ bool fill(int slot, const Axis& axis, int bin, int size) {
    int taps = 0;
    axis.for_each_tap(bin, {0, size}, [&](int at, auto share) {
      if (taps < kDepth) {
        pixel[taps][slot] = at;
        weight[taps][slot] = static_cast<Acc>(share);
      }
      ++taps;
    });
    count[slot] = taps;
    return taps <= kDepth;
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_tap(int slot, Visit visit) const {
    for (int i = 0; i < count[slot]; ++i) visit(pixel[i][slot], weight[i][slot]);
  }
};

// A __shared__ variable may not have a constructor that does anything.
template <class T>
union Uninitialised {
  __device__ Uninitialised() {}

  T value;
};

template <class T>
struct alignas(kQuad * sizeof(T)) Quad {
  T value[kQuad];
};

// kPacked: channels are adjacent and aligned, so a quad is one load and a warp reads one pixel.
// Otherwise a warp runs along the bins, which are adjacent in the output.
template <bool kPacked>
inline constexpr int kChannelsPerJob = kPacked ? kWarp * kQuad : 8 * kQuad;

// The weighted sum of up to four channels, over the taps that `rows` and `columns` visit.
template <bool kPacked, class T, class Rows, class Columns>
__device__ __forceinline__ Quad<AccType<T>> sum_taps(const Maps& maps, const T* first, int channels,
                                                     Rows rows, Columns columns) {
  using Acc = AccType<T>;
  Quad<Acc> sum{};
  rows([&](int y, auto row_weight) {
    const T* row = first + y * maps.row_stride;
    Quad<Acc> blended{};  // products of the two weights would not add up to exactly 1
    columns([&](int x, auto column_weight) {
      const auto weight = static_cast<Acc>(column_weight);
      const T* pixel = row + x * maps.pixel_stride;
      Quad<T> values{};
      if constexpr (kPacked) values = *reinterpret_cast<const Quad<T>*>(pixel);
      DETOPS_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        if (!kPacked && i < channels) values.value[i] = pixel[i * maps.channel_stride];
        blended.value[i] = std::fma(weight, static_cast<Acc>(values.value[i]), blended.value[i]);
      }
    });
    DETOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      sum.value[i] = std::fma(static_cast<Acc>(row_weight), blended.value[i], sum.value[i]);
    }
  });
  return sum;
}

// The same in float64, one channel at a time to spare registers. See Note [Long sums].
template <class T, class Axis>
__device__ __forceinline__ AccType<T> long_sum(const Maps& maps, const T* plane,
                                               const Region<Axis>& region, int i, int j) {
  double sum = 0;
  region.y.for_each_tap(i, {0, maps.height}, [&](int y, double down) {
    region.x.for_each_tap(j, {0, maps.width}, [&](int x, double across) {
      sum += down * across * static_cast<AccType<T>>(plane[maps.offset(0, 0, y, x)]);
    });
  });
  return static_cast<AccType<T>>(sum);
}

template <bool kPacked, class Out, class Acc>
__device__ __forceinline__ void store_quad(Out* first, int64_t stride, int channels,
                                           const Quad<Acc>& sums) {
  Quad<Out> values;
  DETOPS_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    values.value[i] = static_cast<Out>(sums.value[i]);
    if (!kPacked && i < channels) first[i * stride] = values.value[i];
  }
  if constexpr (kPacked) *reinterpret_cast<Quad<Out>*>(first) = values;
}

template <class T, class Coord, bool kPacked, SeparableBoxes Boxes>
__global__ void __launch_bounds__(kThreads, kMinBlocks<AccType<T>, Coord>)
    pool_separable_kernel(int64_t jobs, const __grid_constant__ Pyramid input,
                          const __grid_constant__ Boxes boxes, const __grid_constant__ Maps output,
                          AccType<T> outside) {
  using Acc = AccType<T>;
  using Out = std::conditional_t<std::is_integral_v<T>, float, T>;
  constexpr int kChannels = kChannelsPerJob<kPacked>;
  __shared__ TapTable<Acc> tables[2];
  // In shared memory, the region costs the other warps neither arithmetic nor registers.
  using Region = RegionOf<Boxes, Coord, Pyramid>;
  __shared__ Uninitialised<Region> shared_region;
  const Region& region = shared_region.value;
  const TapTable<Acc>&row_taps = tables[0], &column_taps = tables[1];

  for (int64_t job = blockIdx.x; job < jobs; job += gridDim.x) {
    int64_t box = job;
    const int64_t first_channel = kChannels * unravel(box, ceil_div(output.channels, kChannels));
    const Span xs = nth_span(unravel(box, ceil_div(output.width, kPatch)), kPatch, output.width);
    const Span ys = nth_span(unravel(box, ceil_div(output.height, kPatch)), kPatch, output.height);

    bool fits = true;
    if (warp() == 0) {
      const Region mine = boxes.template region_of<Coord>(box, input, output);
      if (lane() == 0) {
        assert_batch_index(mine.status);
        shared_region.value = mine;
      }
      const bool across = lane() >= kPatch;
      const auto axis = across ? mine.x : mine.y;
      const int slot = lane() % kPatch, bin = (across ? xs.begin : ys.begin) + slot;
      if (mine.pooled() && bin < (across ? xs.end : ys.end)) {
        const Maps& maps = input.level[mine.level];
        fits = tables[across].fill(slot, axis, bin, across ? maps.width : maps.height);
      }
    }
    const bool tabulated = !__syncthreads_or(!fits);
    const Maps& maps = input.level[region.level];

    const int channels =
        static_cast<int>(min_of<int64_t>(kChannels, output.channels - first_channel));
    const int quads = ceil_div(channels, kQuad), bins = ys.size() * xs.size();
    for (int item = threadIdx.x; item < quads * bins; item += kThreads) {
      const int quad = kPacked ? item % quads : item / bins;
      const int bin = kPacked ? item / quads : item % bins;
      const int i = bin / xs.size(), j = bin % xs.size();
      const int64_t channel = first_channel + quad * kQuad;
      const int left = channels - quad * kQuad;

      const Acc fill = region.pooled() ? outside : region.fill_value();
      Quad<Acc> sum{{fill, fill, fill, fill}};
      if (region.pooled() && row_taps.count[i] > 0 && column_taps.count[j] > 0) {
        const T* first = maps.at<T>(region.image, channel);
        if (tabulated) {
          sum = sum_taps<kPacked>(
              maps, first, left, [&](auto visit) { row_taps.for_each_tap(i, visit); },
              [&](auto visit) { column_taps.for_each_tap(j, visit); });
        } else if (max_of(row_taps.count[i], column_taps.count[j]) > kLongSum) {
          Out* out = output.at<Out>(box, channel, ys.begin + i, xs.begin + j);
          DETOPS_ROLLED_ON_GPU
          for (int c = 0; c < min_of(left, kQuad); ++c) {
            out[c * output.channel_stride] = static_cast<Out>(long_sum(
                maps, first + c * maps.channel_stride, region, ys.begin + i, xs.begin + j));
          }
          continue;
        } else {
          sum = sum_taps<kPacked>(
              maps, first, left,
              [&](auto visit) { region.y.for_each_tap(ys.begin + i, {0, maps.height}, visit); },
              [&](auto visit) { region.x.for_each_tap(xs.begin + j, {0, maps.width}, visit); });
        }
      }
      store_quad<kPacked>(output.at<Out>(box, channel, ys.begin + i, xs.begin + j),
                          output.channel_stride, left, sum);
    }
    __syncthreads();
  }
}

inline bool has_aligned_quads(const Maps& maps) {
  const int64_t steps = maps.channels | maps.image_stride | maps.row_stride | maps.pixel_stride;
  return maps.channel_stride == 1 && steps % kQuad == 0 &&
         reinterpret_cast<uintptr_t>(maps.data) % (kQuad * maps.dtype.bytes) == 0;
}

// Bins that miss the map get `outside`.
template <class Coord, SeparableBoxes Boxes>
void pool_separable(const Pyramid& input, const Boxes& boxes, const Maps& output, double outside,
                    const Context& context) {
  bool packed = has_aligned_quads(output);
  for (int i = 0; i < input.levels; ++i) packed = packed && has_aligned_quads(input.level[i]);
  with_type(FloatsAndBytes{}, input.level[0].dtype, [&]<class T>(T) {
    const auto launch_as = [&]<bool kPacked>() {
      const int64_t jobs = output.batch * ceil_div(output.channels, kChannelsPerJob<kPacked>) *
                           ceil_div(output.height, kPatch) * ceil_div(output.width, kPatch);
      launch(pool_separable_kernel<T, Coord, kPacked, Boxes>, jobs, kThreads, context, jobs, input,
             boxes, output, static_cast<AccType<T>>(outside));
    };
    // The unpacked kernel takes any layout, so only the dtypes of a model's features get a second.
    if constexpr (sizeof(Coord) == 4 && (sizeof(T) == 2 || sizeof(T) == 4)) {
      if (packed) return launch_as.template operator()<true>();
    }
    launch_as.template operator()<false>();
  });
}

}  // namespace detops::cuda
