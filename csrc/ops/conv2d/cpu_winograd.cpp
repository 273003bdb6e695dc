// The Winograd route. See Note [Winograd].
//
// A job transforms a block of tiles, multiplies it with some panels of the transformed weights, and
// transforms the sums back, all from its own caches. The weights are transformed on every call:
// beforehand if several blocks will use them, and otherwise by the job, just before it does.
#include <atomic>
#include <map>
#include <mutex>

#include "ops/conv2d/tiles.h"
#include "ops/conv2d/weights.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace winograd {
namespace {

// Enough rows of the product to fetch the next weights behind.
constexpr int kBlockTiles = 8 * kProductRows;

// Writes one slice of a panel's [points, channels, kPanelWidth]. Returns whether all are modest.
DETOPS_FLATTEN bool transform_weights(const Conv2d& task, int64_t panel, int64_t first_input,
                                      WeightSlice& slice, float* points) {
  const int64_t step = padded_stride(task.input.channels * kPanelWidth);
  Magnitudes magnitudes;
  slice.read(task, panel, first_input);
  for (int input = 0; input < slice.inputs; ++input) {
    for (int lane = 0; lane < kPanelWidth; lane += kFloatLanes) {
      const auto tap = [&](int i, int j) {
        const FloatVec weights = load<FloatVec>(slice.row(input, i * kTaps + j) + lane);
        magnitudes.include(weights);
        return weights;
      };
      const auto columns =
          array_of<kTaps>([&](int j) { return from_weights(tap(0, j), tap(1, j), tap(2, j)); });
      float* to = points + (first_input + input) * kPanelWidth + lane;
      DETOPS_UNROLL
      for (int i = 0; i < kPoints; ++i) {
        const Points row = from_weights(columns[0][i], columns[1][i], columns[2][i]);
        DETOPS_UNROLL
        for (int j = 0; j < kPoints; ++j, to += step) store(to, row[j]);
      }
    }
  }
  return magnitudes.largest() < kLargestForWinograd;
}

// The same convolution, for some rows of one image.
Conv2d part_of(Conv2d task, int64_t image, Span rows) {
  const int64_t offset = task.output.offset(image, 0, rows.begin);
  task.input.data = task.input.at<float>(image, 0);
  task.output.data = task.output.at<float>(0, 0) + offset;
  if (task.residual) task.residual += offset;
  task.input.batch = task.output.batch = 1;
  task.output.height = rows.size();
  task.y.padding -= rows.begin;
  return task;
}

// The rows of each image, from its first unsound tile to its last. See Note [Leaks].
class UnsoundRows {
 public:
  void add(const TileRun& run, int height) {
    const std::lock_guard lock(mutex_);
    rows_[run.image] = rows_[run.image].hull({run.y, min_of(run.y + kOutputs, height)});
  }

  void compute_again(const Conv2d& task) const {
    for (const auto& [image, rows] : rows_) convolve_directly(part_of(task, image, rows));
  }

 private:
  std::mutex mutex_;
  std::map<int64_t, Span> rows_;
};

struct WinogradState {
  TileBlock tiles;
  WeightSlice slice;
  Buffer<float> weights;
};

}  // namespace
}  // namespace winograd

void convolve_by_winograd(const Conv2d& task) {
  using namespace winograd;
  const int64_t channels = task.input.channels,
                panels = ceil_div<int64_t>(task.output.channels, kPanelWidth);
  const int64_t tiles = task.output.batch * ceil_div(task.output.height, kOutputs) *
                        ceil_div(task.output.width, kOutputs);
  const int64_t panel_size = kTilePoints * padded_stride(channels * kPanelWidth);
  const int64_t slices = ceil_div<int64_t>(channels, WeightSlice::kInputs);
  // Weights that outgrow the caches are better used once, by one larger block, if its panels can
  // occupy the threads.
  const double work = cycles_of_direct_route(task) / 3;
  const bool is_one_block = tiles <= 3 * kBlockTiles && panels * panel_size > 4 * kCachedFloats &&
                            panels >= threads_for(work);
  const Division division(1, tiles, kProductRows, is_one_block ? tiles : kBlockTiles, panels, work);

  std::atomic<bool> has_modest_weights = true;
  const auto transform = [&](int64_t panel, int64_t index, WeightSlice& slice, float* to) {
    if (!transform_weights(task, panel, index * WeightSlice::kInputs, slice, to))
      has_modest_weights = false;
  };
  const bool shares_weights = division.blocks > 1;
  const Buffer<float> shared(shares_weights ? panels * panel_size : 0);
  if (shares_weights) {
    const double cycles = 100.0 * WeightSlice::kInputs * kPanelVectors;
    parallel_for<WeightSlice>(panels * slices, cycles, [&](int64_t job, WeightSlice& slice) {
      transform(job / slices, job % slices, slice, shared.data() + job / slices * panel_size);
    });
  }

  UnsoundRows unsound;
  division.for_each_job<WinogradState>(
      panels, [&](int64_t block, int64_t begin, int64_t end, WinogradState& state) {
        const int64_t first = block * division.block;
        state.tiles.read(task, first, static_cast<int>(min_of(division.block, tiles - first)),
                         [&](const TileRun& run) { unsound.add(run, task.output.height); });
        for (int64_t panel = begin; panel < end; ++panel) {
          float* weights = shares_weights ? shared.data() + panel * panel_size
                                          : state.weights.reserve(panel_size);
          for (int64_t i = 0; i < slices && !shares_weights; ++i)
            transform(panel, i, state.slice, weights);
          state.tiles.write(task, panel * kPanelWidth, weights);
        }
      });
  // A weight that is not finite would leak into every tile.
  has_modest_weights ? unsound.compute_again(task) : convolve_directly(task);
}

}  // namespace DETOPS_ISA
}  // namespace detops
