// Boxes whose bins are maxima, with a thread per bin and channel. See Note [Winners].
#pragma once

#include "core/maximum.h"
#include "cuda/regions.cuh"

namespace detops::cuda {

template <class T, class L, int kPlanes, class Rule>
struct PoolMaxima {
  Maps input;
  Rule rule;
  Maps bins, output;

  __device__ void operator()(int64_t offset) const {
    using Out = std::conditional_t<kPlanes == 0, T, L>;
    const Element bin = element_at(bins, offset);
    const auto region = rule.place(bin.image);
    assert_batch_index(region.fate);
    const T* plane = input.at<T>(region.image, bin.channel);
    const auto read = [&](int y, int x) { return static_cast<L>(plane[input.offset(0, 0, y, x)]); };
    const Cut row = region.pooled() ? rule.cut(region.y, bin.y) : Cut{};
    const Cut column = region.pooled() ? rule.cut(region.x, bin.x) : Cut{};
    rule.template maximum<L, kPlanes>(region, row, column, read).report([&](int i, L value) {
      *output.at<Out>(bin.image, bin.channel, i * bins.height + bin.y, bin.x) =
          static_cast<Out>(value);
    });
  }
};

// The arguments are those of the CPU's pool_maxima.
template <class L, class Stored, int kPlanes, class Rule>
void pool_maxima(const Maps& input, const Rule& rule, const Maps& bins, const Maps& output,
                 const Context& context) {
  with_type(Stored{}, input.dtype, [&]<class T>(T) {
    for_each(bins.numel(), context, PoolMaxima<T, L, kPlanes, Rule>{input, rule, bins, output});
  });
}

}  // namespace detops::cuda
