// A batch of bilinear samples. Their geometry is computed in vectors of samples, and their pixels
// are then read in vectors of channels. See Note [Deformable sampling].
#pragma once

#include <algorithm>

#include "core/bilinear.h"
#include "cpu/buffer.h"
#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {

// sum + a * b, with the vectors of a Block folded into one.
template <class Acc>
DETOPS_INLINE Vec<Acc> add_products(Vec<Acc> a, Vec<Acc> b, Vec<Acc> sum) {
  return native::multiply_add(a.lanes, b.lanes, sum.lanes);
}

template <class Acc>
DETOPS_INLINE Vec<Acc> add_products(const Block<Acc>& a, const Block<Acc>& b, Vec<Acc> sum) {
  DETOPS_UNROLL
  for (int i = 0; i < Block<Acc>::kVectors; ++i) sum = add_products(a.part[i], b.part[i], sum);
  return sum;
}

// The pixels of one image, in a run of channels.
template <class T>
struct PixelChannels {
  T* first;
  int64_t stride;
};

template <class Acc>
class SampleBatch {
 public:
  static constexpr int kCapacity = 64;

  // Fills slot i with make(i). Every slot is filled, so that the loops need no scalar tail. `make`
  // must therefore be safe for any i below kCapacity.
  template <class Make>
  DETOPS_INLINE void place(Make make) {
    for (int i = 0; i < kCapacity; ++i) {
      const Bilinear<Acc> sample = make(i);
      DETOPS_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        pixels_[corner][i] = sample.pixel[corner];
        shares_[corner][i] = sample.share(corner);
      }
      down_[i] = sample.down;
      across_[i] = sample.across;
      weights_[i] = sample.weight;
    }
  }

  // Corners outside the map are sent to a pixel of zeros, so that no loop tests for them.
  template <class T>
  DETOPS_INLINE void read_from(PixelChannels<const T> map, int64_t channels) {
    if (channels > zero_count_) std::fill_n(zeros_.reserve(channels), zero_count_ = channels, 0);
    compute_addresses(map, zeros_.data(), sources_);
  }

  DETOPS_INLINE void write_to(PixelChannels<Acc> map, int64_t channels) {
    if (channels > spare_count_) std::fill_n(spare_.reserve(channels), spare_count_ = channels, 0);
    compute_addresses(map, spare_.data(), targets_);
  }

  // The sum of some weighted samples, from `channel` on.
  template <class Pack, class T>
  DETOPS_INLINE Pack sum(Span samples, int64_t channel) const {
    Pack sums[2] = {Pack(Acc(0)), Pack(Acc(0))};
    for (int i = samples.begin; i < samples.end; ++i) {
      DETOPS_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        sums[corner / 2] =
            multiply_add(shares_[corner][i], read<Pack, T>(corner, i, channel), sums[corner / 2]);
      }
    }
    return sums[0] + sums[1];
  }

  // Adds the gradient of a sum of samples onto their corners.
  template <class T>
  DETOPS_INLINE void scatter(Span samples, const T* gradient, int64_t channels) const {
    for_each_pack<Acc>(channels, [&]<class Pack>(Pack, int64_t channel) {
      const Pack values = load<Pack>(gradient + channel);
      for (int i = samples.begin; i < samples.end; ++i) {
        DETOPS_UNROLL
        for (int corner = 0; corner < 4; ++corner) {
          Acc* target = reinterpret_cast<Acc*>(targets_[corner][i]) + channel;
          add_scaled(target, shares_[corner][i], values);
        }
      }
    });
  }

  // Takes the dot product of `gradient` with each corner of the samples, for `differentiate`.
  template <class T>
  DETOPS_INLINE void correlate(Span samples, const T* gradient, int64_t channels) {
    for_each_pack<Acc>(channels, [&]<class Pack>(Pack, int64_t channel) {
      const Pack values = load<Pack>(gradient + channel);
      for (int i = samples.begin; i < samples.end; ++i) {
        DETOPS_UNROLL
        for (int corner = 0; corner < 4; ++corner) {
          Vec<Acc>& sum = products_[corner][i];
          sum = add_products(values, read<Pack, T>(corner, i, channel), channel > 0 ? sum : Acc(0));
        }
      }
    });
  }

  // Calls take(i, SampleGradient) for every slot. A slot that `correlate` skipped gives meaningless
  // values.
  template <class Take>
  DETOPS_INLINE void differentiate(Take take) const {
    alignas(kCacheLine) Acc dots[4][kCapacity];
    for (int corner = 0; corner < 4; ++corner) {
      for (int i = 0; i < kCapacity; i += kLanes<Vec<Acc>>) {
        store(&dots[corner][i], lane_sums(&products_[corner][i]));
      }
    }
    for (int i = 0; i < kCapacity; ++i) {
      const Bilinear<Acc> sample{{}, down_[i], across_[i], weights_[i]};
      take(i, sample.gradient(dots[0][i], dots[1][i], dots[2][i], dots[3][i]));
    }
  }

 private:
  using Addresses = uintptr_t[4][kCapacity];

  template <class T>
  DETOPS_INLINE void compute_addresses(PixelChannels<T> map, const void* outside,
                                       Addresses& addresses) const {
    const auto first = reinterpret_cast<uintptr_t>(map.first);
    const auto step = static_cast<uint32_t>(map.stride * sizeof(T));
    for (int corner = 0; corner < 4; ++corner) {
      for (int i = 0; i < kCapacity; ++i) {
        const int pixel = pixels_[corner][i];
        addresses[corner][i] = pixel < 0 ? reinterpret_cast<uintptr_t>(outside)
                                         : first + uint64_t{step} * static_cast<uint32_t>(pixel);
      }
    }
  }

  template <class Pack, class T>
  DETOPS_INLINE Pack read(int corner, int i, int64_t channel) const {
    return load<Pack>(reinterpret_cast<const T*>(sources_[corner][i]) + channel);
  }

  alignas(kCacheLine) int pixels_[4][kCapacity];
  Acc shares_[4][kCapacity], down_[kCapacity], across_[kCapacity], weights_[kCapacity];
  Addresses sources_, targets_;
  Vec<Acc> products_[4][kCapacity]{};
  Buffer<Acc> zeros_, spare_;
  int64_t zero_count_ = 0, spare_count_ = 0;
};

}  // namespace DETOPS_ISA
}  // namespace detops
