// Max pooling without indices, in patches that stay in cache. Each goes to the fastest of three
// poolers that can take it. All pool down the columns and then along the rows.
#include "ops/max_pool/block_pooler.h"
#include "ops/max_pool/padded_pooler.h"
#include "ops/max_pool/plane_pooler.h"

namespace detops {
namespace {

constexpr int64_t kBandBytes = 24 << 10;

template <class Acc>
class PatchPooler {
 public:
  void pool(const Volume& input, const Window& window, const Volume& output, const Patch& patch,
            Acc lowest) {
    if constexpr (std::is_floating_point_v<Acc>) {
      if (block_.suits(input, window, patch)) {
        return with_type(FloatsWithAcc<Acc>{}, input.array.dtype, [&]<class T>(T) {
          block_.template pool<T>(input, window, output, patch);
        });
      }
    }
    const Strip out = patch.strip(output, patch.z, patch.y, patch.rows);
    Acc* result =
        is_packed<Acc>(out) ? out.first.as<Acc>() : result_.reserve(out.pixels * patch.lanes);
    pool_packed(input, window, patch, output.size[2], lowest, result);
    if (!is_packed<Acc>(out)) deinterleave(result, patch.lanes, out);
  }

 private:
  void pool_packed(const Volume& input, const Window& window, const Patch& patch, int64_t width,
                   Acc lowest, Acc* result) {
    if constexpr (std::is_same_v<Acc, float>) {
      if (plane_.try_pool(input, window, patch, width, lowest, result)) return;
    }
    padded_.pool(input, window, patch, width, lowest, result);
  }

  PlanePooler plane_;
  BlockPooler<Acc> block_;
  PaddedPooler<Acc> padded_;
  Buffer<Acc> result_;
};

template <class Acc>
void pool_in_bands(const MaxPool& task, Acc lowest) {
  const Volume &input = task.input, &output = task.outputs[0];
  const WindowAxis& down = task.windows[task.count - 1].axis[1];
  // A band repeats the rows that it shares with the next, so tall windows want tall, narrow bands.
  const int64_t shared_rows = max_of<int64_t>(down.extent() - down.stride, 0);
  const int64_t widest = shared_rows > 1 ? kLanes<Block<Acc>> : 1024;
  const int64_t lanes = input.channels_innermost() ? min_of(input.channels, widest) : 1;
  const int64_t row_bytes = down.stride * input.size[2] * lanes * sizeof(Acc);
  const int64_t wanted = max_of(kBandBytes / row_bytes, 4 * (shared_rows - 1));
  const int64_t rows = clamp<int64_t>(wanted, 1, output.size[1]);
  const int64_t bands = ceil_div(output.size[1], rows), groups = ceil_div(input.channels, lanes);

  const int64_t patches = input.batch * groups * output.size[0] * bands;
  const double cycles = 0.5 * task.count * rows * row_bytes + 100;
  parallel_for<PatchPooler<Acc>>(patches, cycles, [&](int64_t index, PatchPooler<Acc>& pooler) {
    const int64_t y = rows * unravel(index, bands), z = unravel(index, output.size[0]);
    const int64_t channel = lanes * unravel(index, groups);
    const Patch patch{index, channel, static_cast<int>(min_of(lanes, input.channels - channel)),
                      z,     y,       min_of(rows, output.size[1] - y)};
    for (int i = 0; i < task.count; ++i) {
      pooler.pool(input, task.windows[i], task.outputs[i], patch, lowest);
    }
  });
}

template <class T>
void pool_by_definition(const Volume& input, const Window& window, const Volume& output) {
  const MaxPoolWithIndices task{
      .input = input, .window = window, .indexing = {}, .output = output, .indices = nullptr};
  parallel_for(output.numel(), 100,
               [&](int64_t i, Stateless) { task.pool_one<T>(output.voxel(i)); });
}

bool suits_bands(const MaxPool& task) {
  for (int i = 0; i < task.count; ++i) {
    if (!has_modest_padding(task.input, task.windows[i], task.outputs[i])) return false;
  }
  return true;
}

}  // namespace

template <>
void MaxPool::run<kTarget>(Context&) const {
  with_type(Numbers{}, input.array.dtype, [&]<class T>(T) {
    if (std::is_same_v<T, uint64_t> || !suits_bands(*this)) {
      for (int i = 0; i < count; ++i) pool_by_definition<T>(input, windows[i], outputs[i]);
    } else if constexpr (!std::is_integral_v<T>) {
      pool_in_bands(*this, kLowest<AccType<T>>);
    } else {
      pool_in_bands<std::conditional_t<sizeof(T) <= 2, float, int64_t>>(*this, kLowest<T>);
    }
  });
}

}  // namespace detops
