// Takes tiles from a map to their 36 points.
//
// The transforms work on vectors of channels. channels_last maps have those as they are. Planar
// ones are transposed a strip at a time, within the nearest cache.
#pragma once

#include <span>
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
      first_ = strip_.first.as<float>();
      row_stride_ = maps.row_stride;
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

// Cuts a block of tiles into runs.
inline void cut_into_runs(std::span<const Tile> tiles, std::vector<TileRun>& runs) {
  runs.clear();
  const int count = static_cast<int>(tiles.size());
  for (int begin = 0, end = 0; begin < count; begin = runs.back().tiles.end) {
    const Tile& first = tiles[begin];
    const auto follows = [&](const Tile& tile, int steps) {
      return tile.image == first.image && tile.y == first.y && tile.x == first.x + kOutputs * steps;
    };
    while (end < count && follows(tiles[end], end - begin)) ++end;
    const int length = ceil_div(end - begin, ceil_div(end - begin, TileRun::kMaxTiles));
    runs.push_back({first.image, first.y, first.x, {begin, begin + length}});
  }
}

// The transformed tiles of a block, as [strips, points, tiles, width]. A strip has `width`
// channels.
struct TilePoints {
  float* data;
  int64_t width, point_stride;

  int64_t strip_stride() const { return kTilePoints * point_stride; }

  float* at(int point, int tile, int64_t channel) const {
    return data + channel / width * strip_stride() + point * point_stride + tile * width +
           channel % width;
  }
};

// Takes runs of tiles to their points.
class TileReader {
 public:
  void read_inputs(const Conv2d& task, const TileRun& run, const TilePoints& to) {
    read<kPoints>(task.input, task.channels_last, run, task.y.position(run.y, 0),
                  task.x.position(run.x, 0), to, [](const Points& d) { return from_inputs(d); });
  }

  void read_gradients(const Conv2d& task, const TileRun& run, const TilePoints& to) {
    read<kOutputs>(task.output, task.channels_last, run, run.y, run.x, to,
                   [](const auto& g) { return evaluated(g); });
  }

 private:
  template <int kSide, class Transform>
  DETOPS_FLATTEN void read(const Maps& maps, bool channels_last, const TileRun& run, int top,
                           int left, const TilePoints points, Transform transform) {
    const int width = kOutputs * (run.tiles.size() - 1) + kSide;
    Rectangle area{Span{top, top + kSide}.intersect({0, maps.height}),
                   Span{left, left + width}.intersect({0, maps.width})};
    if (area.rows.empty() || area.columns.empty()) area = {};
    std::fill_n(columns_, width, array_of<kPoints>([](int) { return FloatVec(0); }));

    for (int64_t channel = 0; channel < maps.channels; channel += kFloatLanes) {
      const Patch patch(maps, channels_last, run.image, channel, area, room_);
      patch.read();
      // Down each column first, which neighbouring tiles share.
      for (int x = area.columns.begin; x < area.columns.end; ++x) {
        columns_[x - left] = transform(array_of<kSide>([&](int i) {
          return area.rows.contains(top + i) ? load<FloatVec>(patch.at(top + i, x)) : FloatVec(0);
        }));
      }
      float* const first = points.at(0, run.tiles.begin, channel);
      for (int tile = 0; tile < run.tiles.size(); ++tile) {
        float* to = first + tile * points.width;
        for (int i = 0; i < kPoints; ++i) {
          const Points row =
              transform(array_of<kSide>([&](int j) { return columns_[kOutputs * tile + j][i]; }));
          DETOPS_UNROLL
          for (int j = 0; j < kPoints; ++j, to += points.point_stride) store(to, row[j]);
        }
      }
    }
  }

  Patch::Room room_;
  Points columns_[TileRun::kMaxColumns];
};

}  // namespace winograd
}  // namespace DETOPS_ISA
}  // namespace detops
