// What a thread does with one bilinear sample, for one vector of its channels.
// See Note [Deformable sampling].
#pragma once

#include "core/bilinear.h"
#include "cuda/indexing.cuh"
#include "cuda/reduce.cuh"

namespace detops::cuda {

template <class T>
using Channels = Vector<T>;

template <class T>
using ChannelSums = Vector<AccType<T>, Channels<T>::kSize>;

template <class T>
__device__ __forceinline__ Channels<T> load_channels(const T* from) {
  return *reinterpret_cast<const Channels<T>*>(from);
}

template <class T>
__device__ __forceinline__ void store_channels(T* to, const ChannelSums<T>& sums) {
  Channels<T> values;
  DETOPS_UNROLL
  for (int c = 0; c < values.kSize; ++c) values.value[c] = static_cast<T>(sums.value[c]);
  *reinterpret_cast<Channels<T>*>(to) = values;
}

// The channels of a sample's four corners, which are all loaded before any is used.
template <class T>
class Corners {
 public:
  using Acc = AccType<T>;

  // `first` points into the first pixel, and pixels are `stride` apart.
  __device__ __forceinline__ Corners(const Bilinear<Acc>& sample, const T* first, int stride) {
    DETOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (sample.pixel[i] != kOutside)
        values_[i] = load_channels(first + int64_t{sample.pixel[i]} * stride);
    }
  }

  __device__ __forceinline__ void add_to(ChannelSums<T>& sums, const Bilinear<Acc>& sample) const {
    DETOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      DETOPS_UNROLL
      for (int c = 0; c < sums.kSize; ++c) {
        sums.value[c] = std::fma(sample.share(i), Acc(values_[i].value[c]), sums.value[c]);
      }
    }
  }

  __device__ __forceinline__ void correlate(const Channels<T>& gradient, Acc (&dots)[4]) const {
    DETOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      DETOPS_UNROLL
      for (int c = 0; c < gradient.kSize; ++c) {
        dots[i] = std::fma(Acc(gradient.value[c]), Acc(values_[i].value[c]), dots[i]);
      }
    }
  }

 private:
  Channels<T> values_[4] = {};
};

// This many adjacent lanes share the channels of a sample. One load each covers the usual attention
// head of 32 channels.
template <class T>
inline constexpr int kLanesPerSample = 32 / Channels<T>::kSize;

// Called by a whole warp.
template <class T, class Acc = AccType<T>>
__device__ __forceinline__ SampleGradient<Acc> sample_gradient(const Bilinear<Acc>& sample,
                                                               const T* first, int stride,
                                                               const T* gradient, int channels) {
  constexpr int kSize = Channels<T>::kSize;
  Acc dots[4] = {};
  DETOPS_ROLLED_ON_GPU
  for (int c = lane() % kLanesPerSample<T> * kSize; c < channels; c += kLanesPerSample<T> * kSize) {
    Corners<T>(sample, first + c, stride).correlate(load_channels(gradient + c), dots);
  }
  using Gradient = SampleGradient<Acc>;
  return warp_reduce<kLanesPerSample<T>>(
      sample.gradient(dots[0], dots[1], dots[2], dots[3]),
      [](Gradient a, Gradient b) { return Gradient{a.y + b.y, a.x + b.x, a.weight + b.weight}; });
}

// This many adjacent lanes scatter a sample, with a channel each at a time, so that the atomics of
// one instruction fill whole sectors.
inline constexpr int kScatterLanes = 8;

// Sends a sample's gradient to its corners: one channel in every kScatterLanes, from `first` on.
template <class T, class Add, class Acc = AccType<T>>
__device__ __forceinline__ void scatter_sample(const Bilinear<Acc>& sample, int64_t first,
                                               int stride, const T* gradient, int channels,
                                               const Add& add) {
  DETOPS_ROLLED_ON_GPU
  for (int c = 0; c < channels; c += kScatterLanes) {
    const auto value = static_cast<Acc>(gradient[c]);
    DETOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (sample.pixel[i] == kOutside) continue;
      add(first + int64_t{sample.pixel[i]} * stride + c, sample.share(i) * value);
    }
  }
}

}  // namespace detops::cuda
