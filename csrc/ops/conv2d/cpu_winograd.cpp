// The Winograd route. See Note [Winograd].
//
// A job transforms a block of tiles, multiplies it with some panels of the transformed weights, and
// transforms the sums back, all from its own caches. The weights are transformed on every call:
// beforehand if several blocks will use them, and otherwise by the job, just before it uses them.
#include <algorithm>
#include <atomic>
#include <functional>
#include <iterator>

#include "ops/conv2d/tiles.h"
#include "ops/conv2d/weights.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace winograd {
namespace {

// A product of this many rows lasts long enough to hide the prefetch of the next weights.
constexpr int kBlockTiles = 8 * kProductRows;

// Writes one slice of a panel's [points, channels, kPanelWidth]. Returns whether every weight's
// magnitude is below kLargestForWinograd.
DETOPS_FLATTEN bool transform_weights(const Conv2d& task, int64_t panel, int64_t first_input,
                                      WeightSlice& slice, float* points) {
  const int64_t step = padded_stride(task.input.channels * kPanelWidth);
  Magnitudes magnitudes;
  slice.read(task, panel, first_input);
  for (int input = 0; input < slice.inputs(); ++input) {
    for (int lane = 0; lane < kPanelWidth; lane += kFloatLanes) {
      const auto tap = [&](int i, int j) {
        const FloatVec weights = load<FloatVec>(slice.row(input, i * kTaps + j) + lane);
        magnitudes.include(weights);
        return weights;
      };
      float* to = points + (first_input + input) * kPanelWidth + lane;
      along_both_axes<kTaps>([](const auto& g) { return from_weights(g); }, tap,
                             [&](int, const Points& row) {
                               DETOPS_UNROLL
                               for (int j = 0; j < kPoints; ++j, to += step) store(to, row[j]);
                             });
    }
  }
  return magnitudes.largest() < kLargestForWinograd;
}

// What one thread holds of a block of tiles.
class TileBlock {
 public:
  void read(const Conv2d& task, std::span<const Tile> tiles) {
    tiles_ = tiles;
    points_.width = padded_stride(round_up<int64_t>(task.input.channels, kFloatLanes));
    points_.point_stride = (count() | 1) * points_.width;
    points_.data = memory_.reserve(points_.strip_stride());
    sums_.reserve(kTilePoints * sums_stride());
    cut_into_runs(tiles, runs_);
    for (const TileRun& run : runs_) reader_.read_inputs(task, run, points_);
  }

  // Computes and stores one panel of output channels. `weights` are [points, channels,
  // kPanelWidth].
  void write(const Conv2d& task, int64_t channel, const float* weights) {
    const int64_t depth = task.input.channels, step = padded_stride(depth * kPanelWidth);
    const int columns =
        static_cast<int>(min_of<int64_t>(kPanelWidth, task.output.channels - channel));
    for (int point = 0; point < kTilePoints; ++point, weights += step) {
      PanelProduct{.left = points_.at(point, 0, 0),
                   .left_stride = points_.width,
                   .rows = count(),
                   .panel = weights,
                   .columns = columns,
                   .depth = depth,
                   .sums = sums_.data() + point * sums_stride(),
                   .next_panel = weights + step}
          .run();
    }
    for (const TileRun& run : runs_) {
      for (int lane = 0; lane < columns; lane += kFloatLanes) write_run(task, run, channel, lane);
    }
  }

 private:
  int count() const { return static_cast<int>(tiles_.size()); }
  int64_t sums_stride() const { return padded_stride(count() * kPanelWidth); }

  DETOPS_FLATTEN void write_run(const Conv2d& task, const TileRun& run, int64_t panel_start,
                                int lane) {
    const int64_t channel = panel_start + lane, stride = sums_stride();
    const Rectangle area{{run.y, min_of(run.y + kOutputs, task.output.height)},
                         {run.x, min_of(run.x + kOutputs * run.tiles.size(), task.output.width)}};
    // A transposed residual is in the same room as the output, which replaces it pixel by pixel.
    const Patch output(task.output, task.channels_last, run.image, channel, area, room_);
    const Patch residual(residual_of(task), task.channels_last, run.image, channel, area, room_);
    if (task.residual) residual.read();
    const Epilogue finish = Epilogue::of_channels(task, channel);

    for (int tile = run.tiles.begin, left = run.x; tile < run.tiles.end; ++tile, left += kOutputs) {
      const float* sums = sums_.data() + tile * kPanelWidth + lane;
      const unsigned zero_windows = tiles_[tile].zero_windows;
      const auto sum = [&](int i, int j) {
        return load<FloatVec>(sums + (i * kPoints + j) * stride);
      };
      along_both_axes<kPoints>(
          [](const Points& m) { return to_outputs(m); }, sum,
          [&](int i, const auto& row) {
            DETOPS_UNROLL
            for (int j = 0; j < kOutputs; ++j) {
              const int y = run.y + i, x = left + j;
              if (y >= area.rows.end || x >= area.columns.end) continue;
              const FloatVec value = zero_windows >> (i * kOutputs + j) & 1 ? FloatVec(0) : row[j];
              store(output.at(y, x),
                    finish(value, task.residual ? residual.at(y, x) : nullptr, kFloatLanes));
            }
          });
    }
    output.write();
  }

  std::span<const Tile> tiles_;
  std::vector<TileRun> runs_;
  TileReader reader_;
  TilePoints points_{};
  Buffer<float> memory_;  // of the points
  Buffer<float> sums_;    // [points, tiles, kPanelWidth]
  Patch::Room room_;
};

struct WinogradState {
  TileBlock tiles;
  WeightSlice slice;
  Buffer<float> weights;
};

// Returns false if a weight is NaN or too large for Winograd. The output is then unusable.
bool convolve_tiles(const Conv2d& task, std::span<const Tile> listed) {
  const int64_t channels = task.input.channels;
  const int64_t panels = ceil_div<int64_t>(task.output.channels, kPanelWidth);
  const int64_t tiles = std::ssize(listed);
  const int64_t panel_size = kTilePoints * padded_stride(channels * kPanelWidth);
  const int64_t slices = ceil_div<int64_t>(channels, WeightSlice::kInputs);
  // Weights that outgrow the caches are better used once, by one larger block, if its panels can
  // occupy the threads.
  const double work = 1.5 * kTilePoints * max_of<int64_t>(tiles, kProductRows) * channels *
                      task.output.channels / kMultiplyAddsPerCycle;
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

  division.for_each_job<WinogradState>(
      panels, [&](int64_t block, int64_t begin, int64_t end, WinogradState& state) {
        const int64_t first = block * division.block;
        state.tiles.read(task, listed.subspan(first, min_of(division.block, tiles - first)));
        for (int64_t panel = begin; panel < end; ++panel) {
          float* weights = shares_weights ? shared.data() + panel * panel_size
                                          : state.weights.reserve(panel_size);
          for (int64_t i = 0; i < slices && !shares_weights; ++i)
            transform(panel, i, state.slice, weights);
          state.tiles.write(task, panel * kPanelWidth, weights);
        }
      });
  return has_modest_weights;
}

}  // namespace
}  // namespace winograd

void convolve_by_winograd(const Conv2d& task) {
  std::vector<Tile> tiles = judge_tiles(task), unsound;
  const size_t count = tiles.size();
  std::ranges::copy_if(tiles, std::back_inserter(unsound),
                       [](const Tile& tile) { return !tile.is_sound; });
  if (4 * unsound.size() > 3 * count) return convolve_directly(task);
  std::erase_if(tiles, [](const Tile& tile) { return !tile.is_sound; });

  // Where a loss samples only a few anchors or boxes, most tiles of a gradient are zeros and can be
  // skipped. One tile stays, so that weights that are not finite are still detected.
  const bool keeps_zeros = !task.scale && !task.bias && !task.residual;
  if (keeps_zeros && 8 * std::ranges::count_if(tiles, &Tile::has_only_zeros) > std::ssize(tiles)) {
    parallel_zero(task.output.data, task.output.numel() * sizeof(float));
    tiles.erase(std::remove_if(tiles.begin() + 1, tiles.end(), std::mem_fn(&Tile::has_only_zeros)),
                tiles.end());
  }
  // A weight that is not finite would leak into every tile.
  if (!winograd::convolve_tiles(task, tiles)) return convolve_directly(task);
  convolve_tiles_directly(task, unsound);
}

}  // namespace DETOPS_ISA
}  // namespace detops
