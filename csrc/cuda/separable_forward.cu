// A thread sums one bin for several channels, from the tap table. It needs no shared memory and no
// barrier, and threads are numbered in the order of the output, so a warp's stores are adjacent.
#include "cuda/indexing.cuh"
#include "cuda/separable.cuh"

namespace detops::cuda {
namespace {

// The three ways for a thread to reach its channels.

// channels_last, in loads of 16 bytes.
template <class T>
struct Packed {
  using Index = int;
  static constexpr bool kPacked = true;
  static constexpr int kChannels = Vector<T>::kSize, kTapsAtOnce = sizeof(T) == 2 ? 2 : 4;
};

// Any layout.
struct Strided {
  using Index = int;
  static constexpr bool kPacked = false;
  static constexpr int kChannels = 8, kTapsAtOnce = 1;
};

// For few channels, offsets past 2^31, and the float64 sums of Note [Long sums].
struct Single {
  using Index = int64_t;
  static constexpr bool kPacked = false;
  static constexpr int kChannels = 1, kTapsAtOnce = 4;
};

template <class T, class Access>
struct PoolBin {
  using Acc = AccType<T>;
  using Out = SampledType<T>;
  using Index = typename Access::Index;
  static constexpr int kChannels = Access::kChannels, kTapsAtOnce = Access::kTapsAtOnce;
  using Values = Vector<T, kChannels>;
  using Sums = Vector<Acc, kChannels>;

  Pyramid input;
  TapTable table;
  Maps output;
  ElementOrder<Index> order;  // its channel axis counts groups of kChannels
  Index slices;               // input channels per output channel
  Acc outside;

  // A thread's channels on one image.
  struct Planes {
    const T* first;
    Index channel_stride, row_stride, pixel_stride;

    __device__ __forceinline__ Values at(int y, int x) const {
      const T* pixel = first + (y * row_stride + x * pixel_stride);
      Values values;
      if constexpr (Access::kPacked) {
        values = *reinterpret_cast<const Values*>(pixel);
      } else {
        DETOPS_UNROLL
        for (int c = 0; c < kChannels; ++c) values.value[c] = pixel[int64_t{channel_stride} * c];
      }
      return values;
    }
  };

  __device__ void operator()(Index index) const {
    const auto [box, group, i, j] = order.at(index);
    // The last group moves back so that it is whole. Two threads then write the same values, which
    // is cheaper than a test on every load.
    const Index channel = min_of(group * kChannels, Index(output.channels) - kChannels);
    const TabulatedBox region = table.boxes[box];
    const Taps<Acc> rows = table.of_bin<Acc>(box, i);
    const Taps<Acc> columns = table.of_bin<Acc>(box, table.rows + j);
    Sums sums;
    if (rows.count > 0 && columns.count > 0) {
      const Maps& maps = input.level[region.level];
      const Index slice = slices > 1 ? i * table.columns + j : 0;
      const Planes planes{maps.at<T>(region.image, channel * slices + slice),
                          Index(maps.channel_stride) * slices, Index(maps.row_stride),
                          Index(maps.pixel_stride)};
      const bool is_long = kChannels == 1 && max_of(rows.count, columns.count) > kLongSum;
      sums = is_long ? sum<double>(planes, rows, columns) : sum<Acc>(planes, rows, columns);
    } else {
      const Acc fill = region.status == RoiStatus::kPooled ? outside : fill_value(region.status);
      DETOPS_UNROLL
      for (Acc& sum : sums.value) sum = fill;
    }

    Out* first = output.at<Out>(box, channel, i, j);
    Vector<Out, kChannels> values;
    DETOPS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      values.value[c] = static_cast<Out>(sums.value[c]);
      if constexpr (!Access::kPacked) first[c * output.channel_stride] = values.value[c];
    }
    if constexpr (Access::kPacked) *reinterpret_cast<Vector<Out, kChannels>*>(first) = values;
  }

  // Each row is summed with its column weights, and then scaled by its row weight. Products of the
  // two weights would round, and no longer add up to exactly 1.
  template <class Sum>
  __device__ __forceinline__ Sums sum(const Planes& planes, Taps<Acc> rows,
                                      Taps<Acc> columns) const {
    Sum total[kChannels] = {};
    DETOPS_ROLLED_ON_GPU
    for (int i = 0; i < rows.count; ++i) {
      const Tap<Acc> down = rows.first[i];
      Sum blended[kChannels] = {};
      DETOPS_ROLLED_ON_GPU
      for (int j = 0; j < columns.count; j += kTapsAtOnce) {
        blend(planes, down.pixel, {columns.first + j, columns.count - j}, blended);
      }
      DETOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        total[c] = std::fma(Sum(down.weight), blended[c], total[c]);
      }
    }
    Sums sums;
    DETOPS_UNROLL
    for (int c = 0; c < kChannels; ++c) sums.value[c] = static_cast<Acc>(total[c]);
    return sums;
  }

  // Adds the first few taps of row y. All their loads start before the first is needed.
  template <class Sum>
  __device__ __forceinline__ void blend(const Planes& planes, int y, Taps<Acc> taps,
                                        Sum (&sums)[kChannels]) const {
    const auto for_each_tap = [&](auto visit) {
      DETOPS_UNROLL
      for (int k = 0; k < kTapsAtOnce; ++k) {
        if (k == 0 || k < taps.count) visit(k);
      }
    };
    Tap<Acc> across[kTapsAtOnce] = {};
    Values values[kTapsAtOnce] = {};
    for_each_tap([&](int k) { across[k] = taps.first[k]; });
    for_each_tap([&](int k) { values[k] = planes.at(y, across[k].pixel); });
    for_each_tap([&](int k) {
      DETOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        sums[c] = std::fma(Sum(across[k].weight), Sum(Acc(values[k].value[c])), sums[c]);
      }
    });
  }
};

constexpr int kMaxShortIndex = 1 << 30;

bool has_short_offsets(const Maps& maps) {
  return max_of(maps.channels, maps.offset(0, maps.channels - 1, maps.height, maps.width)) <
         kMaxShortIndex;
}

}  // namespace

void SeparablePooling::forward(double outside) const {
  const int vector = 16 / pooled_.dtype.bytes;
  bool packed = !position_sensitive_ && has_vectors_of(vector, pooled_);
  bool single = !has_short_offsets(pooled_);
  for (int i = 0; i < maps_.levels; ++i) {
    const Maps& maps = maps_.level[i];
    const int longest_sum = min_of(max_taps_per_bin_, max_of(maps.height, maps.width));
    packed = packed && has_vectors_of(vector, maps);
    single = single || !has_short_offsets(maps) || longest_sum > kLongSum;
  }

  const auto pool = [&]<class T, class Access>(T, Access) {
    using Index = typename Access::Index;
    const int64_t groups = ceil_div(pooled_.channels, Access::kChannels);
    const int64_t threads_per_box = groups * pooled_.area();
    TapTable table = TapTable::sized_for(maps_, pooled_, max_taps_per_bin_);
    const int64_t part_size =
        clamp<int64_t>(kMaxShortIndex / threads_per_box, 1, boxes_per_part(table.bytes_per_box()));
    table.allocate(part_size, context_);
    for (int64_t first = 0; first < pooled_.batch; first += part_size) {
      const Maps part = tabulate(first, part_size, table);
      const PoolBin<T, Access> body{
          .input = maps_,
          .table = table,
          .output = part,
          .order = {groups, part.height, part.width, part.channels_innermost()},
          .slices = static_cast<Index>(position_sensitive_ ? part.area() : 1),
          .outside = static_cast<AccType<T>>(outside)};
      for_each<kMinBlocks<AccType<T>>, Index>(part.batch * threads_per_box, context_, body);
    }
  };
  with_type(FloatsAndBytes{}, maps_.level[0].dtype, [&]<class T>(T element) {
    if constexpr (!std::is_integral_v<T>) {
      if (packed && !single) return pool(element, Packed<T>{});
    }
    if (pooled_.channels >= Strided::kChannels && !single) return pool(element, Strided{});
    pool(element, Single{});
  });
}

}  // namespace detops::cuda
