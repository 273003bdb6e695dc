// The gradient of the weights: grad[channel and tap, output] = sum of windows * the output's
// gradient.
//
// Note [Weight gradient]
// This product is as deep as the maps are large, so it is taken a *block* of pixels or tiles at a
// time. In each *round*, the threads first pack a few blocks. Then each job adds one block's terms
// to one part of the sums: a slice of the input channels, by a panel of the output channels. A
// layer with few parts keeps several sets of sums, one for each block of a round, and adds those at
// the end. All those sizes follow from the layer alone, so the number of threads changes no bit.
#include <algorithm>

#include "ops/conv2d/tiles.h"
#include "ops/conv2d/weights.h"
#include "ops/conv2d/windows.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

// How the sums and their terms are divided.
struct Plan {
  int slice;  // input channels
  int64_t slices, panels, items;
  int block;     // items
  int64_t sets;  // of sums, and so blocks in a round

  // A round packs up to `room` items. A block has from `least` to `most`, if there are enough.
  Plan(const Conv2d& task, int slice, int64_t items, int64_t room, int least, int most)
      : slice(slice),
        slices(ceil_div<int64_t>(task.input.channels, slice)),
        panels(ceil_div<int64_t>(task.output.channels, kPanelWidth)),
        items(items) {
    constexpr int64_t kEnoughJobs = 32;
    sets = clamp<int64_t>(min_of(room, items) / least, 1, ceil_div(kEnoughJobs, parts()));
    const int64_t rounds = ceil_div(items, sets * clamp<int64_t>(room / sets, least, most));
    block = static_cast<int>(ceil_div(items, rounds * sets));
    sets = min_of(sets, ceil_div<int64_t>(items, block));
  }

  int64_t parts() const { return slices * panels; }
};

// What one job adds.
struct Part {
  int64_t set, first;  // its block within the round, and that block's first item
  int count;
  int64_t channel, panel;  // the first of its input channels
  WeightRows rows;
  float* sums;
  bool adds;  // or else replaces the sums
};

// The terms of the direct route. Its items are output pixels.
class PixelTerms {
 public:
  struct State {
    WindowPanels planar;
    Buffer<float> channels_last;
    const float* windows = nullptr;
    int64_t first = -1, channel = -1;  // of those, which the next panel can use again
  };

  explicit PixelTerms(const Conv2d& task)
      : plan(task, task.taps() == 1 ? kRowsPerPass : WeightSlice::kInputs,
             task.output.batch * task.output.area(),
             (512 << 10) / round_up<int64_t>(task.output.channels, kPanelWidth), kProductDepth,
             2 * kProductDepth),
        task_(task),
        panels_(plan.sets * plan.panels * plan.block * kPanelWidth) {}

  double cycles_per_item() const { return cycles_of_direct_route(task_) / plan.items; }

  void pack(int64_t first, int64_t count) {
    const Maps& grad = task_.output;
    const int64_t blocks = ceil_div<int64_t>(count, plan.block);
    parallel_for(
        blocks * plan.panels, 0.4 * plan.block * kPanelWidth, [&](int64_t job, Stateless&) {
          const int64_t set = job / plan.panels, channel = job % plan.panels * kPanelWidth;
          const int channels =
              static_cast<int>(min_of<int64_t>(kPanelWidth, grad.channels - channel));
          const int64_t end = first + min_of(count, (set + 1) * plan.block);
          float* to = panel(set, job % plan.panels);
          for (int64_t pixel = first + set * plan.block; pixel < end;) {
            // In channels_last, one image follows another as one pixel does.
            const int64_t image = task_.channels_last ? 0 : pixel / grad.area();
            const int64_t skipped = pixel - image * grad.area();
            const int64_t pixels =
                task_.channels_last ? end - pixel : min_of(end - pixel, grad.area() - skipped);
            interleave(
                {.first = {grad.at<float>(image, channel) + skipped * grad.pixel_stride,
                           grad.dtype},
                 .pixels = pixels,
                 .pixel_stride = grad.pixel_stride,
                 .channels = channels,
                 .channel_stride = grad.channel_stride,
                 .next = 8 * (task_.channels_last ? grad.pixel_stride : grad.channel_stride)},
                to, kPanelWidth);
            pixel += pixels, to += pixels * kPanelWidth;
          }
        });
  }

  void add(const Part& part, State& state) const {
    Conv2d slice = task_;
    slice.input.data = task_.input.at<float>(0, part.channel);
    slice.input.channels = part.rows.inputs;
    const int stride = static_cast<int>(
        padded_stride((task_.channels_last ? slice.depth() : part.count) + kFloatLanes));
    if (state.first != part.first || state.channel != part.channel) {
      state.first = part.first, state.channel = part.channel;
      if (task_.channels_last) {
        float* rows = state.channels_last.reserve(int64_t{part.count} * stride);
        copy_windows(slice, part.first, part.count, rows, stride);
        state.windows = rows;
      } else {
        state.windows = state.planar.pack(slice, part.first, part.count, stride);
      }
    }
    PanelProduct{.left = state.windows,
                 .left_stride = stride,
                 .rows = static_cast<int>(slice.depth()),
                 .panel = panel(part.set, part.panel),
                 .columns = part.rows.strip.channels,
                 .depth = part.count,
                 .sums = part.sums,
                 .next_panel = panel(part.set, (part.panel + 1) % plan.panels),
                 .left_is_transposed = task_.channels_last,
                 .adds = part.adds}
        .run();
  }

  const Plan plan;

 private:
  float* panel(int64_t set, int64_t index) const {
    return panels_.data() + (set * plan.panels + index) * plan.block * kPanelWidth;
  }

  const Conv2d& task_;
  Buffer<float> panels_;
};

using namespace winograd;

// The terms of the Winograd route. Its items are tiles.
class TileTerms {
 public:
  struct State {
    Buffer<float> sums;  // [points, input channels, kPanelWidth]
  };

  TileTerms(const Conv2d& task, std::span<const Tile> tiles)
      : plan(task, kSlice, std::ssize(tiles),
             (3 << 20) / (kTilePoints * (task.input.channels + task.output.channels)), 64,
             kProductDepth),
        task_(task),
        tiles_(tiles),
        inputs_(plan.sets * plan.slices * strip_size(kSlice)),
        gradients_(plan.sets * plan.panels * strip_size(kPanelWidth)) {}

  double cycles_per_item() const {
    return 1.0 * kTilePoints * task_.input.channels * task_.output.channels / kMultiplyAddsPerCycle;
  }

  void pack(int64_t first, int64_t count) {
    std::vector<std::pair<int64_t, TileRun>> jobs;
    std::vector<TileRun> runs;
    for (int64_t set = 0; set * plan.block < count; ++set) {
      const int64_t done = set * plan.block;
      cut_into_runs(tiles_.subspan(first + done, min_of<int64_t>(plan.block, count - done)), runs);
      for (const TileRun& run : runs) jobs.emplace_back(set, run);
    }
    const double cycles = 30.0 * count * (task_.input.channels + task_.output.channels);
    parallel_jobs<TileReader>(2 * std::ssize(jobs), cycles, [&](int64_t job, TileReader& reader) {
      const auto& [set, run] = jobs[job / 2];
      job % 2 ? reader.read_gradients(task_, run, gradients(set))
              : reader.read_inputs(task_, run, inputs(set));
    });
  }

  void add(const Part& part, State& state) const {
    const TilePoints left = inputs(part.set), right = gradients(part.set);
    float* sums = state.sums.reserve(kTilePoints * kSumsStride);
    for (int point = 0; point < kTilePoints; ++point) {
      const float* panel = right.at(point, 0, part.panel * kPanelWidth);
      PanelProduct{.left = left.at(point, 0, part.channel),
                   .left_stride = left.width,
                   .rows = part.rows.inputs,
                   .panel = panel,
                   .columns = part.rows.strip.channels,
                   .depth = part.count,
                   .sums = sums + point * kSumsStride,
                   .next_panel = panel + right.point_stride,
                   .left_is_transposed = true}
          .run();
    }
    add_taps(sums, part);
  }

  const Plan plan;

 private:
  // Whole vectors, and whole groups of rows.
  static constexpr int kSlice = 8 * kProductRows;
  static constexpr int64_t kSumsStride = kSlice * kPanelWidth + kCacheLine / sizeof(float);

  int64_t strip_size(int width) const { return kTilePoints * padded_stride(plan.block * width); }

  TilePoints inputs(int64_t set) const {
    return {inputs_.data() + set * plan.slices * strip_size(kSlice), kSlice,
            padded_stride(plan.block * kSlice)};
  }

  TilePoints gradients(int64_t set) const {
    return {gradients_.data() + set * plan.panels * strip_size(kPanelWidth), kPanelWidth,
            padded_stride(plan.block * kPanelWidth)};
  }

  static DETOPS_FLATTEN void add_taps(const float* points, const Part part) {
    for (int input = 0; input < part.rows.inputs; ++input) {
      for (int lane = 0; lane < part.rows.strip.channels; lane += kFloatLanes) {
        const float* first = points + input * kPanelWidth + lane;
        const auto sum = [&](int i, int j) {
          return load<FloatVec>(first + (i * kPoints + j) * kSumsStride);
        };
        along_both_axes<kPoints>([](const Points& m) { return to_weights(m); }, sum,
                                 [&](int i, const auto& row) {
                                   DETOPS_UNROLL
                                   for (int j = 0; j < kTaps; ++j) {
                                     float* to =
                                         part.sums + part.rows.offset(input, i * kTaps + j) + lane;
                                     store(to, part.adds ? load<FloatVec>(to) + row[j] : row[j]);
                                   }
                                 });
      }
    }
  }

  const Conv2d& task_;
  std::span<const Tile> tiles_;
  Buffer<float> inputs_, gradients_;
};

// Adds the first `columns` of each row.
void add_rows(const float* from, int64_t rows, int columns, float* to) {
  for (int64_t row = 0; row < rows * kPanelWidth; row += kPanelWidth) {
    for (int64_t i = row; i < row + columns; i += kFloatLanes) {
      store(to + i, load<FloatVec>(to + i) + load<FloatVec>(from + i));
    }
  }
}

template <class Terms>
void sum_terms(const Conv2d& task, Terms terms) {
  const Plan& plan = terms.plan;
  const int64_t part_size = int64_t{plan.slice} * task.taps() * kPanelWidth;
  const int64_t round = plan.sets * plan.block;
  const auto rows_of = [&](int64_t index) {
    return WeightRows(task.weight, index % plan.panels, index / plan.panels * plan.slice,
                      plan.slice);
  };
  // A single block's sums go straight to the weights, from the caches of their job.
  const bool is_one_block = plan.items == plan.block;
  const Buffer<float> sums(is_one_block ? 0 : plan.sets * plan.parts() * part_size);
  struct State : Terms::State {
    Buffer<float> own_sums;
  };

  for (int64_t first = 0; first < plan.items; first += round) {
    const int64_t count = min_of(round, plan.items - first);
    terms.pack(first, count);
    const int64_t jobs = ceil_div<int64_t>(count, plan.block) * plan.parts();
    parallel_jobs<State>(jobs, count * terms.cycles_per_item(), [&](int64_t job, State& state) {
      const int64_t set = job / plan.parts(), index = job % plan.parts();
      const Part part{
          .set = set,
          .first = first + set * plan.block,
          .count = static_cast<int>(min_of<int64_t>(plan.block, count - set * plan.block)),
          .channel = index / plan.panels * plan.slice,
          .panel = index % plan.panels,
          .rows = rows_of(index),
          .sums = is_one_block ? state.own_sums.reserve(part_size) : &sums[job * part_size],
          .adds = first > 0};
      terms.add(part, state);
      if (is_one_block) deinterleave(part.sums, kPanelWidth, part.rows.strip);
    });
  }
  if (is_one_block) return;
  parallel_for(plan.parts(), 0.5 * plan.sets * part_size, [&](int64_t index, Stateless&) {
    const WeightRows rows = rows_of(index);
    float* total = &sums[index * part_size];
    for (int64_t set = 1; set < plan.sets; ++set) {
      add_rows(total + set * plan.parts() * part_size, int64_t{rows.inputs} * task.taps(),
               rows.strip.channels, total);
    }
    deinterleave(total, kPanelWidth, rows.strip);
  });
}

}  // namespace
}  // namespace DETOPS_ISA

template <>
void Conv2dWeightGradient::run<kTarget>(Context&) const {
  const auto tiles = of.winograd ? tiles_with_gradient(of) : std::nullopt;
  host.mark(tiles ? "detops route: Winograd" : "detops route: direct");
  if (!tiles) return sum_terms(of, PixelTerms(of));
  if (tiles->empty()) return parallel_zero(of.weight.data, of.weight.numel() * sizeof(float));
  sum_terms(of, TileTerms(of, *tiles));
}

}  // namespace detops
