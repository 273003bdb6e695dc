// Finds the tiles that would leak, and computes them directly. See Note [Leaks].
#include <algorithm>
#include <cstring>

#include "cpu/interleave.h"
#include "ops/conv2d/leaks.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

using winograd::kOutputs;
using winograd::kPoints;

// Rounding moves an output by a few 1e-7 of the tile's largest value. This limit keeps the error
// under 1e-3 of the largest value in the output's own window.
constexpr float kLargestRatio = 512;

Rectangle within(const Maps& maps, Rectangle area) {
  return {area.rows.intersect({0, maps.height}), area.columns.intersect({0, maps.width})};
}

Rectangle square(int top, int left, int side) {
  return {{top, top + side}, {left, left + side}};
}

// The largest magnitude of each pixel of dense maps, over its channels.
class PixelPeaks {
 public:
  PixelPeaks(const Maps& maps, bool channels_last) : maps_(maps), peaks_(maps.batch * maps.area()) {
    const int64_t runs = ceil_div<int64_t>(maps.area(), kRun);
    const double cycles = 0.2 * maps.channels * maps.area() / runs;
    parallel_for(maps.batch * runs, cycles, [&](int64_t job, Stateless&) {
      const int64_t image = job / runs, first = job % runs * kRun;
      const int count = static_cast<int>(min_of<int64_t>(kRun, maps.area() - first));
      const float* from = maps.at<float>(image, 0) + first * maps.pixel_stride;
      float* to = peaks_.data() + image * maps.area() + first;
      channels_last ? along_pixels(from, count, to) : across_planes(from, count, to);
    });
  }

  // Calls visit(y, x, peak) for the part of `area` that is on the map.
  template <class Visit>
  void for_each(int64_t image, Rectangle area, Visit visit) const {
    area = within(maps_, area);
    for (int y = area.rows.begin; y < area.rows.end; ++y) {
      const float* row = peaks_.data() + (image * maps_.height + y) * maps_.width;
      for (int x = area.columns.begin; x < area.columns.end; ++x) visit(y, x, row[x]);
    }
  }

  float largest(int64_t image, Rectangle area) const {
    float found = 0;
    for_each(image, area, [&](int, int, float peak) { found = max_of(found, peak); });
    return found;
  }

  // Whether no pixel could overflow, and none is far larger than all those of `inner`.
  bool is_led_by(Rectangle inner) const {
    float inside = 0;
    for (int64_t image = 0; image < maps_.batch; ++image)
      inside = max_of(inside, largest(image, inner));
    Magnitudes all;
    const int64_t count = maps_.batch * maps_.area();
    for (int64_t i = 0; i < count; i += kFloatLanes) all.include(load_up_to(count - i, &peaks_[i]));
    return all.largest() < kLargestForWinograd && all.largest() <= kLargestRatio * inside;
  }

 private:
  static constexpr int kRun = 1024;  // pixels

  DETOPS_FLATTEN void along_pixels(const float* from, int count, float* to) const {
    const int64_t channels = maps_.channels;
    for (int pixel = 0; pixel < count; ++pixel, from += channels) {
      Magnitudes found;
      for (int64_t i = 0; i < channels; i += kFloatLanes)
        found.include(load_up_to(channels - i, from + i));
      to[pixel] = found.largest();
    }
  }

  DETOPS_FLATTEN void across_planes(const float* from, int count, float* to) const {
    const int64_t stride = maps_.channel_stride;
    Magnitudes found[kRun / kFloatLanes];
    for (int64_t channel = 0; channel < maps_.channels; ++channel, from += stride) {
      for (int i = 0; i < count; i += kFloatLanes) {
        __builtin_prefetch(from + 2 * stride + i);
        found[i / kFloatLanes].include(load_up_to(count - i, from + i));
      }
    }
    for (int i = 0; i < count; i += kFloatLanes)
      store_up_to(count - i, to + i, found[i / kFloatLanes].values());
  }

  Maps maps_;
  Buffer<float> peaks_;
};

std::vector<Tile> tiles_of(const Maps& output) {
  std::vector<Tile> tiles;
  tiles.reserve(output.batch * ceil_div(output.height, kOutputs) *
                ceil_div(output.width, kOutputs));
  for (int64_t image = 0; image < output.batch; ++image) {
    for (int y = 0; y < output.height; y += kOutputs) {
      for (int x = 0; x < output.width; x += kOutputs) tiles.push_back({image, y, x, 0, true});
    }
  }
  return tiles;
}

// The largest magnitude in the window of each output of a tile.
struct WindowPeaks {
  float of[kOutputs][kOutputs], largest = 0;

  DETOPS_INLINE WindowPeaks(const Conv2d& task, const PixelPeaks& of_input, const Tile& tile) {
    const int top = task.y.position(tile.y, 0), left = task.x.position(tile.x, 0);
    float peaks[kPoints][kPoints] = {}, across[kPoints][kOutputs];
    of_input.for_each(tile.image, square(top, left, kPoints),
                      [&](int y, int x, float peak) { peaks[y - top][x - left] = peak; });
    for (int y = 0; y < kPoints; ++y) {
      for (int x = 0; x < kOutputs; ++x) {
        across[y][x] = std::max({peaks[y][x], peaks[y][x + 1], peaks[y][x + 2]});
      }
    }
    for (int y = 0; y < kOutputs; ++y) {
      for (int x = 0; x < kOutputs; ++x) {
        of[y][x] = std::max({across[y][x], across[y + 1][x], across[y + 2][x]});
        largest = max_of(largest, of[y][x]);
      }
    }
  }
};

DETOPS_FLATTEN void judge(const Maps& output, const WindowPeaks& windows, Tile& tile) {
  float smallest = kInfinity<float>;
  for (int y = 0; y < kOutputs; ++y) {
    for (int x = 0; x < kOutputs; ++x) {
      const float window = windows.of[y][x];
      const bool exists = tile.y + y < output.height && tile.x + x < output.width;
      smallest = exists && window > 0 ? min_of(smallest, window) : smallest;
      tile.zero_windows |= unsigned{window == 0} << (y * kOutputs + x);
    }
  }
  tile.is_sound =
      windows.largest < kLargestForWinograd && windows.largest <= kLargestRatio * smallest;
}

// A batch of small channels_last maps, one for each tile.
class Squares {
 public:
  Squares(int64_t count, int64_t channels, int side)
      : memory_(count * channels * side * side),
        maps(Maps::dense(memory_.data(), kDType<float>, count, channels, side, side, true)) {}

  void read(int64_t index, const Maps& from, int64_t image, int top, int left) const {
    std::memset(maps.at<float>(index, 0), 0, maps.image_stride * sizeof(float));
    for_each_row(index, from, image, top, left, [](const Strip& strip, float* packs) {
      interleave(strip, packs, strip.channels);
    });
  }

  void write(int64_t index, const Maps& to, int64_t image, int top, int left) const {
    for_each_row(index, to, image, top, left, [](const Strip& strip, float* packs) {
      deinterleave(packs, strip.channels, strip);
    });
  }

 private:
  template <class Move>
  void for_each_row(int64_t index, const Maps& other, int64_t image, int top, int left,
                    Move move) const {
    const Rectangle area = within(other, square(top, left, maps.width));
    for (int y = area.rows.begin; y < area.rows.end && !area.columns.empty(); ++y) {
      move(Strip::of_row(other, image, 0, static_cast<int>(other.channels), y, area.columns),
           maps.at<float>(index, 0, y - top, area.columns.begin - left));
    }
  }

  Buffer<float> memory_;

 public:
  const Maps maps;
};

}  // namespace

std::vector<Tile> judge_tiles(const Conv2d& task) {
  const PixelPeaks peaks(task.input, task.channels_last);
  std::vector<Tile> tiles = tiles_of(task.output);
  parallel_for(std::ssize(tiles), 150, [&](int64_t i, Stateless&) {
    judge(task.output, WindowPeaks(task, peaks, tiles[i]), tiles[i]);
  });
  return tiles;
}

void convolve_tiles_directly(const Conv2d& task, std::span<const Tile> tiles) {
  constexpr size_t kTilesAtOnce = 128;
  for (size_t first = 0; first < tiles.size(); first += kTilesAtOnce) {
    const auto some = tiles.subspan(first, min_of(kTilesAtOnce, tiles.size() - first));
    const int64_t count = std::ssize(some);
    const Squares input(count, task.input.channels, kPoints);
    const Squares output(count, task.output.channels, kOutputs);
    parallel_for(count, 2.0 * input.maps.image_stride, [&](int64_t i, Stateless&) {
      const Tile& tile = some[i];
      input.read(i, task.input, tile.image, task.y.position(tile.y, 0), task.x.position(tile.x, 0));
      if (task.residual) output.read(i, residual_of(task), tile.image, tile.y, tile.x);
    });
    Conv2d part = task;
    part.input = input.maps, part.output = output.maps, part.channels_last = true;
    part.y.padding = part.x.padding = 0;
    if (task.residual) part.residual = output.maps.at<float>(0, 0);
    convolve_channels_last(part);
    parallel_for(count, 2.0 * output.maps.image_stride, [&](int64_t i, Stateless&) {
      output.write(i, task.output, some[i].image, some[i].y, some[i].x);
    });
  }
}

std::optional<std::vector<Tile>> tiles_with_gradient(const Conv2d& task) {
  const PixelPeaks input(task.input, task.channels_last), grad(task.output, task.channels_last);
  // A pixel near the edge is missing from the sums of some taps, and must not leak into those.
  const auto in_every_tap = [&](int shift, int size) { return Span{shift, size + shift - 2}; };
  const int y = task.y.padding, x = task.x.padding;
  if (!input.is_led_by(
          {in_every_tap(2 - y, task.output.height), in_every_tap(2 - x, task.output.width)}) ||
      !grad.is_led_by({in_every_tap(y, task.input.height), in_every_tap(x, task.input.width)})) {
    return std::nullopt;
  }
  // A tile's rounding follows its largest input times its largest gradient, even if those two never
  // meet in a term. So those products must not outweigh the terms, as squares summed over the map.
  constexpr double kLargestExcess = 8;
  double of_tiles = 0, of_terms = 0;
  std::vector<Tile> tiles;
  for (Tile tile : tiles_of(task.output)) {
    const Rectangle outputs = square(tile.y, tile.x, kOutputs);
    const double largest = grad.largest(tile.image, outputs);
    if (largest == 0) continue;
    const WindowPeaks windows(task, input, tile);
    judge(task.output, windows, tile);
    if (!tile.is_sound) return std::nullopt;
    const auto squared = [](double value) { return value * value; };
    of_tiles += squared(largest * windows.largest);
    grad.for_each(tile.image, outputs, [&](int row, int column, double peak) {
      of_terms += squared(peak * windows.of[row - tile.y][column - tile.x]);
    });
    tiles.push_back(tile);
  }
  if (of_tiles > kLargestExcess * of_terms) return std::nullopt;
  return tiles;
}

}  // namespace DETOPS_ISA
}  // namespace detops
