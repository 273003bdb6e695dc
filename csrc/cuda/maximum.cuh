// Boxes whose bins are maxima, with a thread per bin and channel. See Note [Argmax].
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
  ElementOrder<int64_t> order;

  __device__ void operator()(int64_t offset) const {
    using Out = std::conditional_t<kPlanes == 0, T, Acc>;
    const Element<int64_t> bin = order.at(offset);
    const auto region = rule.region_of(bin.image);
    assert_batch_index(region.status);
    const T* plane = input.at<T>(region.image, bin.channel);
    const auto read = [&](int y, int x) {
      return static_cast<Acc>(plane[input.offset(0, 0, y, x)]);
    };
    const BinSpan row = region.pooled() ? rule.bin_span(region.y, bin.y) : BinSpan{};
    const BinSpan column = region.pooled() ? rule.bin_span(region.x, bin.x) : BinSpan{};
    rule.template maximum<Acc, kPlanes>(region, row, column, read).report([&](int i, Acc value) {
      *output.at<Out>(bin.image, bin.channel, i * bins.height + bin.y, bin.x) =
          static_cast<Out>(value);
    });
  }
};

// The arguments are those of the CPU's pool_maxima.
template <class Acc, class Stored, int kPlanes, MaxRule Rule>
void pool_maxima(const Maps& input, const Rule& rule, const Maps& bins, const Maps& output,
                 const Context& context) {
  const ElementOrder<int64_t> order(bins.channels, bins.height, bins.width,
                                    bins.channels_innermost());
  with_type(Stored{}, input.dtype, [&]<class T>(T) {
    for_each(bins.numel(), context,
             PoolMaxima<T, Acc, kPlanes, Rule>{input, rule, bins, output, order});
  });
}

}  // namespace detops::cuda
