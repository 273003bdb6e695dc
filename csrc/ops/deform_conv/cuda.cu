// Adjacent threads take the channels of one sample, and samples are numbered as in the columns.
#include "cuda/bilinear.cuh"
#include "cuda/scatter.cuh"
#include "ops/deform_conv/deform_conv.h"

namespace detops {
namespace {

using namespace cuda;

// A tile, and the divisions that find a sample in it.
struct Samples {
  ConvTile tile;
  int64_t count;
  Divisor<int> groups, kernel_width, kernel_height;

  explicit Samples(const ConvTile& tile)
      : tile(tile),
        count(tile.count * tile.taps() * tile.groups),
        groups(tile.groups),
        kernel_width(tile.x.kernel),
        kernel_height(tile.y.kernel) {}

  template <class Acc>
  struct SampleSite {
    Bilinear<Acc> sample;
    int64_t input;         // the offset of its channels in the first pixel
    int64_t offset, mask;  // its places in those two
  };

  template <class Acc>
  __device__ __forceinline__ SampleSite<Acc> at(int index) const {
    const int group = groups.unravel(index);
    const int tap_x = kernel_width.unravel(index), tap_y = kernel_height.unravel(index);
    int64_t image = tile.first + index;
    const int x = unravel(image, tile.offset.width), y = unravel(image, tile.offset.height);
    const int64_t plane = tile.plane_of(image, tap_y * tile.x.kernel + tap_x, group);
    const int64_t mask = plane + int64_t{y} * tile.offset.width + x, offset = plane + mask;
    const Acc* offsets = tile.offset.at<Acc>(0, 0) + offset;
    return {tile.sample(tile.y.position(y, tap_y), tile.x.position(x, tap_x), offsets[0],
                        offsets[tile.offset.area()],
                        tile.mask.data ? tile.mask.at<Acc>(0, 0)[mask] : Acc(1)),
            tile.offset_of(image, group), offset, mask};
  }

  template <class T>
  __device__ T* column(int index) const {
    return tile.columns.as<T>() + int64_t{index} * tile.channels;
  }
};

template <class T>
struct WriteColumns {
  Samples samples;

  __device__ void operator()(int64_t thread) const {
    constexpr int kSize = Channels<T>::kSize;
    const ConvTile& tile = samples.tile;
    const int index = thread / kLanesPerSample<T>;
    const auto placed = samples.at<AccType<T>>(index);
    DETOPS_ROLLED_ON_GPU
    for (int c = thread % kLanesPerSample<T> * kSize; c < tile.channels;
         c += kLanesPerSample<T> * kSize) {
      ChannelSums<T> sums{};
      Corners<T>(placed.sample, tile.input.as<T>() + placed.input + c, tile.pixel_stride())
          .add_to(sums, placed.sample);
      store_channels(samples.column<T>(index) + c, sums);
    }
  }
};

// The thread count is a multiple of the warp's, and those past the last sample repeat it.
template <class T>
struct DifferentiateSamples {
  Samples samples;
  AccType<T>*grad_offset, *grad_mask;

  __device__ void operator()(int64_t thread) const {
    const ConvTile& tile = samples.tile;
    const int index = min_of(thread / kLanesPerSample<T>, samples.count - 1);
    const auto placed = samples.at<AccType<T>>(index);
    const auto gradient =
        sample_gradient(placed.sample, tile.input.as<const T>() + placed.input, tile.pixel_stride(),
                        samples.column<const T>(index), tile.channels);
    if (thread != int64_t{index} * kLanesPerSample<T>) return;
    grad_offset[placed.offset] = gradient.y;
    grad_offset[placed.offset + tile.offset.area()] = gradient.x;
    if (grad_mask) grad_mask[placed.mask] = gradient.weight;
  }
};

template <class T>
struct SendToInput {
  Samples samples;
  int64_t first_element;  // of the tile's first image

  template <class Add>
  __device__ __forceinline__ void operator()(int64_t thread, const Add& add) const {
    const int index = thread / kScatterLanes, channel = thread % kScatterLanes;
    const auto placed = samples.at<AccType<T>>(index);
    scatter_sample(placed.sample, placed.input - first_element + channel,
                   samples.tile.pixel_stride(), samples.column<const T>(index) + channel,
                   samples.tile.channels, add);
  }
};

}  // namespace

template <>
void SampleColumns::run<Target::kCuda>(Context& context) const {
  const Samples samples(tile);
  with_type(Floats{}, tile.input.dtype, [&]<class T>(T) {
    for_each<kMinBlocks<T>>(samples.count * kLanesPerSample<T>, context, WriteColumns<T>{samples});
  });
}

template <>
void SampleColumnsBackward::run<Target::kCuda>(Context& context) const {
  const Samples samples(tile);
  with_type(Floats{}, tile.input.dtype, [&]<class T>(T) {
    using Acc = AccType<T>;
    if (grad_offset.data) {
      for_each<kMinBlocks<T>>(
          round_up(samples.count * kLanesPerSample<T>, kWarp), context,
          DifferentiateSamples<T>{samples, grad_offset.as<Acc>(), grad_mask.as<Acc>()});
    }
    if (!grad_input.data) return;
    const int64_t area = tile.offset.area(), first = tile.offset_of(tile.first / area, 0);
    const Scatter<Acc> scatter{
        .sums = grad_input.as<Acc>() + first,
        .elements = tile.offset_of(ceil_div(tile.first + tile.count, area), 0) - first,
        .max_terms = tile.count * tile.taps(),
        .deterministic = deterministic};
    scatter.add(samples.count * kScatterLanes, SendToInput<T>{samples, first}, context);
  });
}

}  // namespace detops
