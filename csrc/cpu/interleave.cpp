#include "cpu/interleave.h"

#include <algorithm>
#include <cstring>

#include "core/change_layout.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

using native::kTileSize;

enum class Direction { kToPacks, kToStrip };

// Both directions walk the same elements in the same order; only the assignment differs.
template <Direction kDirection, class T, class P>
class Exchange {
 public:
  Exchange(const Strip& strip, P* packs, int lanes)
      : strip_(strip), data_(strip.first.as<T>()), packs_(packs), lanes_(lanes) {}

  void run() {
    for (int64_t i = 0; i < strip_.repeats.count; ++i) {
      if (strip_.repeats.count > 1) prefetch_ends();
      move_strip();
      data_ += strip_.repeats.stride;
      packs_ += strip_.repeats.packs * lanes_;
    }
  }

 private:
  static constexpr bool kToPacks = kDirection == Direction::kToPacks;

  void move_strip() const {
    int done = 0;
    if constexpr (std::is_same_v<P, float> && requires(const T* from) { native::load_row(from); }) {
      const bool is_flat = lanes_ == 1 && strip_.channels == 1;
      if (is_flat && strip_.pixel_stride == 1) return convert_flat();
      if (kToPacks && is_flat && strip_.pixel_stride == 2) return convert_alternate();
      if (strip_.channel_stride == 1 && strip_.pixel_stride == strip_.channels) {
        if (lanes_ == strip_.channels) return convert_flat();
        if (!kToPacks && strip_.channels < kTileSize && lanes_ >= kTileSize)
          return convert_overlapping();
      }
      if (strip_.channel_stride == 1) {
        done = strip_.channels & -kTileSize;
        convert_pixels(done);
      } else if (strip_.pixel_stride == 1 && strip_.pixels >= kTileSize) {
        for (; done + kTileSize <= strip_.channels; done += kTileSize) transpose_channels(done);
      }
    }
    for (int channel = done; channel < strip_.channels; ++channel) {
      for (int64_t pixel = 0; pixel < strip_.pixels; ++pixel) move_one(pixel, channel);
    }
  }

  DETOPS_INLINE void move_one(int64_t pixel, int channel) const {
    move(data_[pixel * strip_.pixel_stride + channel * strip_.channel_stride],
         packs_[pixel * lanes_ + channel]);
  }

  static DETOPS_INLINE void move(T& element, P& lane) {
    if constexpr (kToPacks) {
      lane = convert<P>(element);
    } else {
      element = convert<T>(lane);
    }
  }

  static DETOPS_INLINE void move_row(T* elements, P* lanes) {
    if constexpr (kToPacks) {
      native::store_row(lanes, native::load_row(elements));
    } else {
      native::store_row(elements, native::load_row(lanes));
    }
  }

  void convert_flat() const {
    const int64_t count = strip_.pixels * lanes_;
    int64_t i = 0;
    if constexpr (!std::is_integral_v<T>) {
      for (; i + kLanes<Block<P>> <= count; i += kLanes<Block<P>>) {
        prefetch(data_ + i);
        if constexpr (kToPacks) {
          store(packs_ + i, load<Block<P>>(data_ + i));
        } else {
          store_as(data_ + i, load<Block<P>>(packs_ + i), false);
        }
      }
    }
    for (; i + kTileSize <= count; i += kTileSize) move_row(data_ + i, packs_ + i);
    for (; i < count; ++i) move(data_[i], packs_[i]);
  }

  void convert_alternate() const {
    int64_t i = 0;
    using V = Vec<P>;
    for (; i + kLanes<V> < strip_.pixels; i += kLanes<V>) {
      const T* pairs = data_ + 2 * i;
      prefetch(pairs);
      prefetch(pairs + kLanes<V>);
      const V low = load<V>(pairs), high = load<V>(pairs + kLanes<V>);
      store<V>(packs_ + i, native::even_lanes(low.lanes, high.lanes));
    }
    for (; i < strip_.pixels; ++i) move_one(i, 0);
  }

  // Each store spills into the next pixels, which are written after it.
  void convert_overlapping() const {
    int64_t pixel = 0;
    for (; pixel + kTileSize <= strip_.pixels; ++pixel) {
      move_row(data_ + pixel * strip_.pixel_stride, packs_ + pixel * lanes_);
    }
    for (; pixel < strip_.pixels; ++pixel) {
      for (int channel = 0; channel < strip_.channels; ++channel) move_one(pixel, channel);
    }
  }

  void convert_pixels(int channels) const {
    if constexpr (!kToPacks && !std::is_integral_v<T>) {
      if (strip_.streams && channels == kLanes<Block<P>> &&
          (reinterpret_cast<uintptr_t>(data_) | strip_.pixel_stride * sizeof(T)) % kCacheLine ==
              0) {
        for (int64_t pixel = 0; pixel < strip_.pixels; ++pixel) {
          store_as(data_ + pixel * strip_.pixel_stride, load<Block<P>>(packs_ + pixel * lanes_),
                   true);
        }
        return finish_streaming();
      }
    }
    for (int64_t pixel = 0; pixel < strip_.pixels; ++pixel) {
      T* elements = data_ + pixel * strip_.pixel_stride;
      for (int channel = 0; channel < channels; channel += kTileSize) {
        if (channel * sizeof(T) % kCacheLine == 0) prefetch(elements + channel);
        move_row(elements + channel, packs_ + pixel * lanes_ + channel);
      }
    }
  }

  void transpose_channels(int channel) const {
    const int64_t stride = strip_.channel_stride;
    for (int64_t start = 0; start < strip_.pixels; start += kTileSize) {
      const int64_t pixel = min_of(start, strip_.pixels - kTileSize);  // the last tile overlaps
      T* elements = data_ + channel * stride + pixel;
      P* lanes = packs_ + pixel * lanes_ + channel;
      if (start * sizeof(T) % kCacheLine == 0) {
        for (int i = 0; i < kTileSize; ++i) prefetch(elements + i * stride);
      }
      if constexpr (kToPacks) {
        native::transpose_tile(elements, stride, lanes, lanes_);
      } else {
        native::transpose_tile(lanes, lanes_, elements, stride);
      }
    }
  }

  // Strips are too short for the hardware prefetcher to pick up.
  DETOPS_INLINE void prefetch(const T* element) const {
    __builtin_prefetch(element + strip_.next, !kToPacks, 2);
  }

  // A repeated strip covers a cache line or two in each channel and is seldom aligned, so both of
  // its ends are fetched.
  DETOPS_INLINE void prefetch_ends() const {
    for (int channel = 0; channel < strip_.channels; ++channel) {
      prefetch(data_ + channel * strip_.channel_stride);
      prefetch(data_ + channel * strip_.channel_stride + (strip_.pixels - 1) * strip_.pixel_stride);
    }
  }

  const Strip strip_;
  T* data_;
  P* packs_;
  const int lanes_;
};

template <Direction kDirection, class P>
void exchange(const Strip& strip, P* packs, int lanes) {
  with_type(Numbers{}, strip.first.dtype,
            [&]<class T>(T) { Exchange<kDirection, T, P>(strip, packs, lanes).run(); });
}

}  // namespace

template <class T>
void interleave(const Strip& strip, T* packs, int lanes) {
  const int64_t count = (strip.repeats.count - 1) * strip.repeats.packs + strip.pixels;
  if (strip.channels < lanes) std::fill_n(packs, count * lanes, T(0));
  exchange<Direction::kToPacks>(strip, packs, lanes);
}

template <class T>
void deinterleave(const T* packs, int lanes, const Strip& strip) {
  exchange<Direction::kToStrip>(strip, const_cast<T*>(packs), lanes);
}

template void interleave(const Strip&, float*, int);
template void interleave(const Strip&, double*, int);
template void interleave(const Strip&, int64_t*, int);
template void deinterleave(const int64_t*, int, const Strip&);
template void deinterleave(const float*, int, const Strip&);
template void deinterleave(const double*, int, const Strip&);

void fill_with_zeros(const Strip& strip) {
  const int64_t bytes = strip.first.dtype.bytes;
  char* first = strip.first.as<char>();
  if (strip.pixel_stride == 1) {
    for (int channel = 0; channel < strip.channels; ++channel) {
      std::memset(first + channel * strip.channel_stride * bytes, 0, strip.pixels * bytes);
    }
  } else {
    for (int64_t pixel = 0; pixel < strip.pixels; ++pixel) {
      std::memset(first + pixel * strip.pixel_stride * bytes, 0, strip.channels * bytes);
    }
  }
}

void transpose_maps(const Maps& from, const Maps& to) {
  constexpr int kRun = 256;  // channels
  const int64_t runs = ceil_div(from.channels, kRun), jobs = from.batch * from.height * runs;
  with_type(ComputeTypes{}, acc_dtype(from.dtype), [&]<class Acc>(Acc) {
    const auto holds_packs = [](const Strip& strip) {
      return strip.first.dtype == kDType<Acc> && strip.channel_stride == 1 &&
             strip.pixel_stride >= strip.channels && strip.pixel_stride <= INT32_MAX;
    };
    parallel_for<Buffer<Acc>>(
        jobs, 1.0 * from.width * from.channels / runs, [&](int64_t job, Buffer<Acc>& buffer) {
          const int y = unravel(job, from.height);
          const int64_t channel = kRun * unravel(job, runs), image = job;
          const int channels = static_cast<int>(min_of<int64_t>(kRun, from.channels - channel));
          const Strip source = Strip::of_row(from, image, channel, channels, y, {0, from.width});
          const Strip target = Strip::of_row(to, image, channel, channels, y, {0, to.width});
          if (holds_packs(source)) {
            exchange<Direction::kToStrip>(target, source.first.as<Acc>(), source.pixel_stride);
          } else if (holds_packs(target)) {
            exchange<Direction::kToPacks>(source, target.first.as<Acc>(), target.pixel_stride);
          } else {
            interleave(source, buffer.reserve(source.pixels * channels), channels);
            deinterleave(buffer.data(), channels, target);
          }
        });
  });
}

}  // namespace DETOPS_ISA

template <>
void ChangeLayout::run<kTarget>(Context&) const {
  transpose_maps(from, to);
}

}  // namespace detops
