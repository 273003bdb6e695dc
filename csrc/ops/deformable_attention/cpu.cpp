// A job takes one head of one image. In the input its pixels lie between those of the other heads,
// and would use only a fraction of each cache's sets. So where pixels are read many times, as in an
// encoder, the job works on a dense copy of them. Both routes give the same bits.
#include "cpu/bilinear.h"
#include "cpu/parallel.h"
#include "ops/deformable_attention/deformable_attention.h"

namespace detops {
namespace {

constexpr int kBatch = SampleBatch<float>::kCapacity;

// The same points of a few queries, for one head.
struct Tile {
  int64_t first_row;  // among [batch, queries, heads]
  int queries;
  Span points;

  Span samples_of(int query) const { return {query * points.size(), (query + 1) * points.size()}; }
};

// Calls body(tile) for tiles that each fill a batch of samples.
template <class Body>
DETOPS_INLINE void for_each_tile(const Attention& task, int64_t image, int head,
                                 int64_t first_query, int64_t end_query, Span points, Body body) {
  const int step = max_of(kBatch / max_of(points.size(), 1), 1);
  for (int64_t query = first_query; query < end_query; query += step) {
    const int queries = static_cast<int>(min_of<int64_t>(step, end_query - query));
    for (int first = points.begin; first < points.end; first += kBatch) {
      body(Tile{
          task.row_of(image, query, head), queries, {first, min_of(first + kBatch, points.end)}});
    }
  }
}

template <class Acc>
class Sampler {
 public:
  SampleBatch<Acc> batch;

  DETOPS_OUTLINE void place(const Attention& task, const Tile& tile) {
    if (tile.points.begin != points_.begin || tile.points.end != points_.end) {
      describe_levels(task, tile.points);
    }
    const int count = tile.points.size();
    for (int query = 0; query < tile.queries; ++query) {
      const int64_t first = first_point(task, tile, query);
      const Acc* locations = task.locations.as<Acc>() + 2 * first;
      const Acc* weights = task.weights.as<Acc>() + first;
      copy(locations, 2 * count, locations_ + 2 * query * count);
      copy(weights, count, weights_ + query * count);
      // The hardware does not foresee strides this long.
      const int64_t ahead = int64_t{2} * tile.queries * task.heads * task.points;
      prefetch<Block<Acc>>(locations + 2 * ahead);
      prefetch<Vec<Acc>>(weights + ahead);
    }
    if (task.discrete) return place<true>();
    place<false>();
  }

  DETOPS_OUTLINE void write_gradients(const AttentionBackward& task, const Tile& tile) {
    batch.differentiate([&](int i, SampleGradient<Acc> gradient) {
      locations_[2 * i] = gradient.x * widths_[i];
      locations_[2 * i + 1] = gradient.y * heights_[i];
      weights_[i] = gradient.weight;
    });
    const int count = tile.points.size();
    for (int query = 0; query < tile.queries; ++query) {
      const int64_t first = first_point(task.inputs, tile, query);
      copy(locations_ + 2 * query * count, 2 * count, task.grad_locations.as<Acc>() + 2 * first);
      copy(weights_ + query * count, count, task.grad_weights.as<Acc>() + first);
    }
  }

 private:
  static int64_t first_point(const Attention& task, const Tile& tile, int query) {
    return (tile.first_row + int64_t{query} * task.heads) * task.points + tile.points.begin;
  }

  // Too short to be worth a call of memcpy.
  static DETOPS_INLINE void copy(const Acc* from, int count, Acc* to) {
    vectorize<Acc>(count,
                   [&]<class Pack>(Pack, int64_t i) { store(to + i, load<Pack>(from + i)); });
  }

  void describe_levels(const Attention& task, Span points) {
    points_ = points;
    for (int i = 0; i < kBatch; ++i) {
      const AttentionLevel* level = task.levels;
      while (!level->points.contains(points.begin + i % points.size())) ++level;
      heights_[i] = level->height;
      widths_[i] = level->width;
      first_pixels_[i] = level->first_pixel;
    }
  }

  template <bool kDiscrete>
  DETOPS_INLINE void place() {
    batch.place([&](int i) {
      return attention_sample<kDiscrete, native::kHasFma>(locations_[2 * i], locations_[2 * i + 1],
                                                          weights_[i], heights_[i], widths_[i],
                                                          first_pixels_[i]);
    });
  }

  alignas(kCacheLine) Acc locations_[2 * kBatch]{}, weights_[kBatch]{};
  int heights_[kBatch], widths_[kBatch], first_pixels_[kBatch];
  Span points_;  // the points that the three arrays above describe
};

double cycles_of(const Attention& task) {
  return 1.0 * task.batch * task.queries * task.heads * task.points * (8 + task.channels / 2);
}

bool repays_copy(const Attention& task, int64_t queries, int bytes_per_channel) {
  const int64_t bytes = int64_t{task.pixels} * task.channels * bytes_per_channel;
  const bool repays = task.heads > 1 && queries * task.points >= 2 * int64_t{task.pixels} &&
                      bytes <= kMaxPixelBytes;
  host.mark(repays ? "detops route: copied heads" : "detops route: in place");
  return repays;
}

template <class T>
DETOPS_OUTLINE void copy_pixels(PixelChannels<const T> from, PixelChannels<T> to, Span pixels,
                                int channels) {
  constexpr int kAhead = 16;
  for (int64_t i = pixels.begin; i < pixels.end; ++i) {
    prefetch<Block<float>>(reinterpret_cast<const float*>(from.first + (i + kAhead) * from.stride));
    for (int c = 0; c < channels; c += kChannelStep) {
      std::memcpy(to.first + i * to.stride + c, from.first + i * from.stride + c,
                  kChannelStep * sizeof(T));
    }
  }
}

template <class T, class Acc = AccType<T>>
class HeadAttender {
 public:
  void forward(const AttentionForward& call, int64_t image, int head, int64_t first_query,
               int64_t end_query, bool copies) {
    const Attention& task = call.inputs;
    const int channels = task.channels;
    const PixelChannels<const T> map = values_of(task, image, head, {0, task.pixels}, copies);
    Acc* partial = sums_.reserve(channels);  // of a query with more points than a batch holds
    for_each_tile(
        task, image, head, first_query, end_query, {0, task.points}, [&](const Tile& tile) {
          sampler_.place(task, tile);
          sampler_.batch.read_from(map, channels);
          T* output = call.output.as<T>() + tile.first_row * channels;
          for (int query = 0; query < tile.queries; ++query, output += task.pixel_stride()) {
            for_each_pack<Acc>(channels, [&]<class Pack>(Pack, int64_t channel) {
              Pack sum = sampler_.batch.template sum<Pack, T>(tile.samples_of(query), channel);
              if (tile.points.begin > 0) sum = sum + load<Pack>(partial + channel);
              if (tile.points.end < task.points) return store(partial + channel, sum);
              store_rounded(output + channel, sum);
            });
          }
        });
  }

  // Without `copies`, the sums are added to `grad_value` in place, so the caller must zero it.
  void backward(const AttentionBackward& call, int64_t image, int head, Span levels, bool copies) {
    const Attention& task = call.inputs;
    const int channels = task.channels;
    const AttentionLevel &first = task.levels[levels.begin], &last = task.levels[levels.end - 1];
    const Span pixels{first.first_pixel, last.first_pixel + last.height * last.width};
    const PixelChannels<const T> map = values_of(task, image, head, pixels, copies);
    const PixelChannels<Acc> target{call.grad_value.as<Acc>() + task.offset_of(image, head),
                                    task.pixel_stride()};
    PixelChannels<Acc> sums = target;
    if (copies) {
      sums = {sums_.reserve(int64_t{task.pixels} * channels), channels};
      std::fill_n(sums.first + pixels.begin * sums.stride, pixels.size() * sums.stride, 0);
    }

    SampleBatch<Acc>& batch = sampler_.batch;
    const Span points{first.points.begin, last.points.end};
    for_each_tile(task, image, head, 0, task.queries, points, [&](const Tile& tile) {
      sampler_.place(task, tile);
      batch.read_from(map, channels);
      batch.write_to(sums, channels);
      const T* gradient = call.grad_output.as<T>() + tile.first_row * channels;
      for (int query = 0; query < tile.queries; ++query, gradient += task.pixel_stride()) {
        prefetch<Block<Acc>>(reinterpret_cast<const Acc*>(gradient + 8 * task.pixel_stride()));
        batch.correlate(tile.samples_of(query), gradient, channels);
        batch.scatter(tile.samples_of(query), gradient, channels);
      }
      sampler_.write_gradients(call, tile);
    });
    if (copies) copy_pixels<Acc>({sums.first, sums.stride}, target, pixels, channels);
  }

 private:
  PixelChannels<const T> values_of(const Attention& task, int64_t image, int head, Span pixels,
                                   bool copies) {
    const PixelChannels<const T> map{task.value.as<T>() + task.offset_of(image, head),
                                     task.pixel_stride()};
    if (!copies) return map;
    const PixelChannels<T> copy{values_.reserve(int64_t{task.pixels} * task.channels),
                                task.channels};
    copy_pixels(map, copy, pixels, task.channels);
    return {copy.first, copy.stride};
  }

  Sampler<Acc> sampler_;
  Buffer<T> values_;
  Buffer<Acc> sums_;
};

// How many jobs each head should make, so that every thread has a few.
int64_t parts_per_head(const Attention& task) {
  return ceil_div(2 * threads_for(cycles_of(task)), max_of<int64_t>(task.batch * task.heads, 1));
}

}  // namespace

template <>
void AttentionForward::run<kTarget>(Context&) const {
  const int64_t length = ceil_div(inputs.queries, parts_per_head(inputs));
  const int64_t parts = ceil_div(inputs.queries, length);
  const bool copies = repays_copy(inputs, length, output.dtype.bytes);
  with_type(Floats{}, output.dtype, [&]<class T>(T) {
    const auto job = [&](int64_t image, HeadAttender<T>& attender) {
      const int64_t first = length * unravel(image, parts);
      const int head = unravel(image, inputs.heads);
      attender.forward(*this, image, head, first, min_of(first + length, inputs.queries), copies);
    };
    parallel_jobs<HeadAttender<T>>(inputs.batch * inputs.heads * parts, cycles_of(inputs), job);
  });
}

// A job owns the gradient of its head on some levels, so sums need no atomics and keep one order.
template <>
void AttentionBackward::run<kTarget>(Context&) const {
  const int length = ceil_div(inputs.level_count, parts_per_head(inputs));
  const int parts = ceil_div(inputs.level_count, length);
  const bool copies =
      repays_copy(inputs, inputs.queries, grad_output.dtype.bytes + grad_value.dtype.bytes);
  if (!copies) {
    parallel_zero(grad_value.data, inputs.offset_of(inputs.batch, 0) * grad_value.dtype.bytes);
  }
  with_type(Floats{}, grad_output.dtype, [&]<class T>(T) {
    const auto job = [&](int64_t image, HeadAttender<T>& attender) {
      const Span levels = nth_span(unravel(image, parts), length, inputs.level_count);
      const int head = unravel(image, inputs.heads);
      attender.backward(*this, image, head, levels, copies);
    };
    parallel_jobs<HeadAttender<T>>(inputs.batch * inputs.heads * parts, 3 * cycles_of(inputs), job);
  });
}

}  // namespace detops
