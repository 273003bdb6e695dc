// Takes a block of tiles from the input to its 36 points, and their sums back to the output.
//
// The transforms work on vectors of channels. channels_last maps have those as they are. Planar
// ones are transposed a strip at a time, within the nearest cache.
#pragma once

#include <vector>

#include "cpu/interleave.h"
#include "ops/conv2d/leaks.h"
#include "ops/conv2d/routes.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace winograd {

// Neighbours in one row of tiles.
struct TileRun {
  static constexpr int kMaxTiles = 12, kMaxColumns = kOutputs * kMaxTiles + kTaps - 1;

  int64_t image;
  int y, x;    // of its first output pixel
  Span tiles;  // within the block
};

// One vector of channels, in a rectangle of a map.
class Patch {
 public:
  using Room = FloatVec[kPoints * TileRun::kMaxColumns];

  DETOPS_INLINE Patch(const Maps& maps, bool channels_last, int64_t image, int64_t channel,
                      Rectangle area, Room& room)
      : area_(area), first_(reinterpret_cast<float*>(room)) {
    const int channels = static_cast<int>(min_of<int64_t>(kFloatLanes, maps.channels - channel));
    strip_ = Strip::of_row(maps, image, channel, channels, area.rows.begin, area.columns);
    strip_.next = kFloatLanes * maps.channel_stride;
    is_in_place_ = channels_last && channels == kFloatLanes;
    if (is_in_place_) {
      first_ = strip_.first.as<float>(), row_stride_ = maps.row_stride,
      pixel_stride_ = maps.pixel_stride;
    } else if (area.columns.size() == maps.width) {
      strip_.pixels = area.area();
    } else {
      strip_.repeats = {area.rows.size(), maps.row_stride, area.columns.size()};
    }
  }

  DETOPS_INLINE float* at(int y, int x) const {
    return first_ + (y - area_.rows.begin) * row_stride_ +
           (x - area_.columns.begin) * pixel_stride_;
  }

  void read() const {
    if (!is_in_place_ && area_.area() > 0) interleave(strip_, first_, kFloatLanes);
  }

  void write() const {
    if (!is_in_place_) deinterleave(first_, kFloatLanes, strip_);
  }

 private:
  Rectangle area_;
  float* first_;
  int64_t row_stride_ = area_.columns.size() * kFloatLanes, pixel_stride_ = kFloatLanes;
  Strip strip_;
  bool is_in_place_;
};

// What one thread holds of a block of tiles.
class TileBlock {
 public:
  // Transforms `count` tiles. `first` counts through the batch. Calls unsound(run) as needed.
  template <class Unsound>
  void read(const Conv2d& task, int64_t first, int count, Unsound unsound) {
    count_ = count;
    tile_stride_ = padded_stride(round_up<int64_t>(task.input.channels, kFloatLanes));
    point_stride_ = (count | 1) * tile_stride_;
    points_.reserve(kTilePoints * point_stride_);
    sums_.reserve(kTilePoints * sums_stride());
    zero_windows_.resize(count);
    cut_into_runs(task.output, first);
    for (const TileRun& run : runs_) {
      if (!read_run(task, run)) unsound(run);
    }
  }

  // Computes and stores one panel of output channels. `weights` are [points, channels,
  // kPanelWidth].
  void write(const Conv2d& task, int64_t channel, const float* weights) {
    const int64_t depth = task.input.channels, step = padded_stride(depth * kPanelWidth);
    const int columns =
        static_cast<int>(min_of<int64_t>(kPanelWidth, task.output.channels - channel));
    for (int point = 0; point < kTilePoints; ++point, weights += step) {
      PanelProduct{.left = points_.data() + point * point_stride_,
                   .left_stride = tile_stride_,
                   .rows = count_,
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
  int64_t sums_stride() const { return padded_stride(count_ * kPanelWidth); }

  void cut_into_runs(const Maps& output, int64_t first) {
    const int across = ceil_div(output.width, kOutputs), down = ceil_div(output.height, kOutputs);
    runs_.clear();
    for (int done = 0; done < count_; done = runs_.back().tiles.end) {
      int64_t image = first + done;
      const int x = static_cast<int>(unravel(image, across)),
                y = static_cast<int>(unravel(image, down));
      const int rest = min_of(across - x, count_ - done);
      const int length = ceil_div(rest, ceil_div(rest, TileRun::kMaxTiles));
      runs_.push_back({image, kOutputs * y, kOutputs * x, {done, done + length}});
    }
  }

  // Returns whether its tiles are sound; see Note [Leaks].
  DETOPS_FLATTEN bool read_run(const Conv2d& task, const TileRun& run) {
    const int top = task.y.position(run.y, 0), left = task.x.position(run.x, 0);
    const int width = kOutputs * run.tiles.size() + kTaps - 1;
    Rectangle area{Span{top, top + kPoints}.intersect({0, task.input.height}),
                   Span{left, left + width}.intersect({0, task.input.width})};
    if (area.rows.empty() || area.columns.empty()) area = {};
    std::fill_n(*magnitudes_, width * kPoints, Magnitudes{});
    std::fill_n(columns_, width, array_of<kPoints>([](int) { return FloatVec(0); }));

    for (int64_t channel = 0; channel < task.input.channels; channel += kFloatLanes) {
      const Patch patch(task.input, task.channels_last, run.image, channel, area, room_);
      patch.read();
      // Down each column first, which neighbouring tiles share.
      for (int x = area.columns.begin; x < area.columns.end; ++x) {
        columns_[x - left] = from_inputs(array_of<kPoints>([&](int i) {
          if (!area.rows.contains(top + i)) return FloatVec(0);
          const FloatVec values = load<FloatVec>(patch.at(top + i, x));
          magnitudes_[x - left][i].include(values);
          return values;
        }));
      }
      for (int tile = 0; tile < run.tiles.size(); ++tile) {
        float* to = points_.data() + (run.tiles.begin + tile) * tile_stride_ + channel;
        for (int i = 0; i < kPoints; ++i) {
          const auto row =
              array_of<kPoints>([&](int j) { return columns_[kOutputs * tile + j][i]; });
          const Points points = from_inputs(row);
          DETOPS_UNROLL
          for (int j = 0; j < kPoints; ++j, to += point_stride_) store(to, points[j]);
        }
      }
    }
    return judge_run(task.output, run, width);
  }

  bool judge_run(const Maps& output, const TileRun& run, int width) {
    float peaks[kPoints][TileRun::kMaxColumns];
    for (int x = 0; x < width; ++x) {
      for (int y = 0; y < kPoints; ++y) peaks[y][x] = magnitudes_[x][y].largest();
    }
    bool is_sound = true;
    for (int tile = 0, x = 0; tile < run.tiles.size(); ++tile, x += kOutputs) {
      const TileVerdict verdict = judge_tile(&peaks[0][x], TileRun::kMaxColumns,
                                             output.height - run.y, output.width - run.x - x);
      zero_windows_[run.tiles.begin + tile] = verdict.zero_windows;
      is_sound &= verdict.is_sound;
    }
    return is_sound;
  }

  DETOPS_FLATTEN void write_run(const Conv2d& task, const TileRun& run, int64_t panel_start,
                                int lane) {
    const int64_t channel = panel_start + lane, stride = sums_stride();
    const Rectangle area{{run.y, min_of(run.y + kOutputs, task.output.height)},
                         {run.x, min_of(run.x + kOutputs * run.tiles.size(), task.output.width)}};
    Maps added = task.output;
    added.data = const_cast<float*>(task.residual ? task.residual : task.output.at<float>(0, 0));
    // A transposed residual is in the same room as the output, which replaces it pixel by pixel.
    const Patch output(task.output, task.channels_last, run.image, channel, area, room_);
    const Patch residual(added, task.channels_last, run.image, channel, area, room_);
    if (task.residual) residual.read();
    const Epilogue finish = Epilogue::of_channels(task, channel);

    for (int tile = run.tiles.begin, left = run.x; tile < run.tiles.end; ++tile, left += kOutputs) {
      const float* sums = sums_.data() + tile * kPanelWidth + lane;
      const unsigned zero_windows = zero_windows_[tile];
      const auto columns = array_of<kPoints>([&](int j) {
        return to_outputs(array_of<kPoints>(
            [&](int i) { return load<FloatVec>(sums + (i * kPoints + j) * stride); }));
      });
      DETOPS_UNROLL
      for (int i = 0; i < kOutputs; ++i) {
        const auto row = to_outputs(array_of<kPoints>([&](int j) { return columns[j][i]; }));
        DETOPS_UNROLL
        for (int j = 0; j < kOutputs; ++j) {
          const int y = run.y + i, x = left + j;
          if (y >= area.rows.end || x >= area.columns.end) continue;
          const FloatVec value = zero_windows >> (i * kOutputs + j) & 1 ? FloatVec(0) : row[j];
          store(output.at(y, x),
                finish(value, task.residual ? residual.at(y, x) : nullptr, kFloatLanes));
        }
      }
    }
    output.write();
  }

  int count_ = 0;
  std::vector<TileRun> runs_;
  std::vector<uint16_t> zero_windows_;
  Buffer<float> points_;  // [points, tiles, input channels]
  Buffer<float> sums_;    // [points, tiles, kPanelWidth]
  int64_t tile_stride_ = 0, point_stride_ = 0;
  // For one run.
  Patch::Room room_;
  Points columns_[TileRun::kMaxColumns];
  Magnitudes magnitudes_[TileRun::kMaxColumns][kPoints];
};

}  // namespace winograd
}  // namespace DETOPS_ISA
}  // namespace detops
