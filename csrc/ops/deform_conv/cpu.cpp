// A batch of samples is one tap of neighbouring output pixels, whose offsets are adjacent.
#include <span>

#include "cpu/bilinear.h"
#include "cpu/interleave.h"
#include "cpu/parallel.h"
#include "ops/deform_conv/deform_conv.h"

namespace detops {
namespace {

constexpr int kBatch = SampleBatch<float>::kCapacity;

// Output pixels of one image.
struct Run {
  int64_t image, pixel;
  int count;
};

// Cuts the tile's part of each image into runs.
std::vector<Run> runs_of(const ConvTile& tile) {
  std::vector<Run> runs;
  for (int64_t at = tile.first, end = at + tile.count; at < end; at += runs.back().count) {
    const int64_t area = tile.offset.area(), pixel = at % area;
    runs.push_back(
        {at / area, pixel, static_cast<int>(std::min({end - at, area - pixel, int64_t{kBatch}}))});
  }
  return runs;
}

template <class Acc>
class Sampler {
 public:
  SampleBatch<Acc> batch;

  // Calls body(tap) with the run's samples of each tap in the batch.
  template <class Body>
  DETOPS_INLINE void for_each_tap(const ConvTile& tile, const Run& run, int group, Body body) {
    int64_t row = run.pixel;
    int column = unravel(row, tile.offset.width);
    for (int i = 0; i < run.count; ++i) {
      ys_[i] = tile.y.position(static_cast<int>(row), 0);
      xs_[i] = tile.x.position(column, 0);
      if (++column == tile.offset.width) column = 0, ++row;
    }
    for (int tap = 0; tap < tile.taps(); ++tap) {
      place(tile, run, tap, group);
      body(tap);
    }
  }

  DETOPS_OUTLINE void write_gradients(const SampleColumnsBackward& task, const Run& run, int tap,
                                      int group) {
    batch.differentiate([&](int i, SampleGradient<Acc> gradient) {
      down_[i] = gradient.y;
      across_[i] = gradient.x;
      weights_[i] = gradient.weight;
    });
    const int64_t plane = task.tile.plane_of(run.image, tap, group);
    Acc* offsets = task.grad_offset.as<Acc>() + 2 * plane + run.pixel;
    std::copy_n(down_, run.count, offsets);
    std::copy_n(across_, run.count, offsets + task.tile.offset.area());
    if (task.grad_mask.data) {
      std::copy_n(weights_, run.count, task.grad_mask.as<Acc>() + plane + run.pixel);
    }
  }

 private:
  DETOPS_OUTLINE void place(const ConvTile& shared, const Run& run, int tap, int group) {
    const ConvTile tile = shared;  // so that no store can seem to change it
    const int64_t plane = tile.plane_of(run.image, tap, group);
    const Acc* offsets = tile.offset.at<Acc>(0, 0) + 2 * plane + run.pixel;
    std::copy_n(offsets, run.count, down_);
    std::copy_n(offsets + tile.offset.area(), run.count, across_);
    if (tile.mask.data) {
      std::copy_n(tile.mask.at<Acc>(0, 0) + plane + run.pixel, run.count, weights_);
    } else {
      std::fill_n(weights_, kBatch, 1);
    }
    const int y = tap / tile.x.kernel * tile.y.dilation, x = tap % tile.x.kernel * tile.x.dilation;
    batch.place([&](int i) {
      return tile.sample(ys_[i] + y, xs_[i] + x, down_[i], across_[i], weights_[i]);
    });
  }

  alignas(kCacheLine) Acc down_[kBatch]{}, across_[kBatch]{}, weights_[kBatch]{};
  int ys_[kBatch]{}, xs_[kBatch]{};  // of the first tap
};

double cycles_of(const ConvTile& tile) {
  return 1.0 * tile.count * tile.taps() * tile.groups * (8 + tile.channels / 2);
}

// Calls body(sampler, run, tap, group, the first of its columns), with the samples ready to read.
template <class T, class Body>
void for_each_batch(const ConvTile& tile, Body body) {
  const std::vector<Run> runs = runs_of(tile);
  using State = Sampler<AccType<T>>;
  parallel_jobs<State>(
      std::ssize(runs) * tile.groups, cycles_of(tile), [&](int64_t job, State& sampler) {
        const int group = unravel(job, tile.groups);
        const Run& run = runs[job];
        const PixelChannels<const T> map{tile.input.as<T>() + tile.offset_of(run.image, group),
                                         tile.pixel_stride()};
        sampler.for_each_tap(tile, run, group, [&](int tap) {
          sampler.batch.read_from(map, tile.channels);
          body(sampler, run, tap, group,
               tile.columns.as<T>() + tile.column_of(run.image, run.pixel, tap, group));
        });
      });
}

// A job owns some channels of one image, so sums need no atomics and keep one order.
template <class T, class Acc = AccType<T>>
void scatter_columns(const SampleColumnsBackward& task) {
  const ConvTile& tile = task.tile;
  const std::vector<Run> runs = runs_of(tile);
  const int64_t first_image = runs.front().image, images = runs.back().image + 1 - first_image;
  const int wanted = ceil_div(threads_for(cycles_of(tile)), images * tile.groups);
  const int length = round_up(ceil_div(tile.channels, wanted), kChannelStep);
  const int parts = ceil_div(tile.channels, length);
  const auto job = [&](int64_t image, Sampler<Acc>& sampler) {
    const Span channels = nth_span(unravel(image, parts), length, tile.channels);
    const int group = unravel(image, tile.groups);
    const auto [begin, end] =
        std::equal_range(runs.begin(), runs.end(), Run{first_image + image, 0, 0},
                         [](const Run& a, const Run& b) { return a.image < b.image; });
    for (const Run& run : std::span(begin, end)) {
      const PixelChannels<Acc> sums{
          task.grad_input.as<Acc>() + tile.offset_of(run.image, group) + channels.begin,
          tile.pixel_stride()};
      sampler.for_each_tap(tile, run, group, [&](int tap) {
        sampler.batch.write_to(sums, channels.size());
        const T* gradient = tile.columns.as<T>() + tile.column_of(run.image, run.pixel, tap, group);
        for (int i = 0; i < run.count; ++i) {
          sampler.batch.scatter({i, i + 1}, gradient + i * tile.column_stride() + channels.begin,
                                channels.size());
        }
      });
    }
  };
  parallel_jobs<Sampler<Acc>>(images * tile.groups * parts, cycles_of(tile), job);
}

}  // namespace

template <>
void SampleColumns::run<kTarget>(Context&) const {
  with_type(Floats{}, tile.input.dtype, [&]<class T>(T) {
    for_each_batch<T>(tile, [&](auto& sampler, const Run& run, int, int, T* column) {
      for (int i = 0; i < run.count; ++i, column += tile.column_stride()) {
        for_each_pack<AccType<T>>(tile.channels, [&]<class Pack>(Pack, int64_t channel) {
          store_rounded(column + channel, sampler.batch.template sum<Pack, T>({i, i + 1}, channel));
        });
      }
    });
  });
}

template <>
void SampleColumnsBackward::run<kTarget>(Context&) const {
  with_type(Floats{}, tile.input.dtype, [&]<class T>(T) {
    if (grad_input.data) scatter_columns<T>(*this);
    if (!grad_offset.data) return;
    for_each_batch<T>(tile,
                      [&](auto& sampler, const Run& run, int tap, int group, const T* column) {
                        for (int i = 0; i < run.count; ++i, column += tile.column_stride()) {
                          sampler.batch.correlate({i, i + 1}, column, tile.channels);
                        }
                        sampler.write_gradients(*this, run, tap, group);
                      });
  });
}

}  // namespace detops
