// Boxes whose bins are maxima, with a thread per bin and a few channels. See Note [Argmax].
#pragma once

#include "core/maximum.h"
#include "cuda/indexing.cuh"
#include "cuda/regions.cuh"

namespace detops::cuda {

template <class T, class Acc, int kPlanes, MaxRule Rule>
struct PoolMaxima {
  Maps input;
  Rule rule;
  Maps bins, output;
  ChannelGroups groups;

  __device__ void operator()(int64_t thread) const {
    using Out = std::conditional_t<kPlanes == 0, T, Acc>;
    const Element<int64_t> bin = groups.order.at(thread);
    const auto region = rule.region_of(bin.image);
    assert_batch_index(region.status);
    const BinSpan row = region.pooled() ? rule.bin_span(region.y, bin.y) : BinSpan{};
    const BinSpan column = region.pooled() ? rule.bin_span(region.x, bin.x) : BinSpan{};
    const T* plane = input.at<T>(region.image, bin.channel);
    Out* out = output.at<Out>(bin.image, bin.channel, bin.y, bin.x);
    DETOPS_ROLLED_ON_GPU
    for (int64_t channel = bin.channel; channel < bins.channels; channel += groups.step) {
      const auto read = [&](int y, int x) {
        return static_cast<Acc>(plane[input.offset(0, 0, y, x)]);
      };
      rule.template maximum<Acc, kPlanes>(region, row, column, read).report([&](int i, Acc value) {
        out[i * bins.height * output.row_stride] = static_cast<Out>(value);
      });
      plane += groups.step * input.channel_stride;
      out += groups.step * output.channel_stride;
    }
  }
};

// The arguments are those of the CPU's pool_maxima.
template <class Acc, class Stored, int kPlanes, MaxRule Rule>
void pool_maxima(const Maps& input, const Rule& rule, const Maps& bins, const Maps& output,
                 const Context& context) {
  const ChannelGroups groups(bins, 8);
  with_type(Stored{}, input.dtype, [&]<class T>(T) {
    for_each<min_of(kMinBlocks<Acc>, 2)>(
        groups.threads, context,
        PoolMaxima<T, Acc, kPlanes, Rule>{input, rule, bins, output, groups});
  });
}

}  // namespace detops::cuda
