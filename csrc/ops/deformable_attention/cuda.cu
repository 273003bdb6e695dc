// Adjacent threads take the channels of one head, so a corner is one run of memory.
#include "cuda/bilinear.cuh"
#include "cuda/scatter.cuh"
#include "ops/deformable_attention/deformable_attention.h"

namespace detops {
namespace {

using namespace cuda;

// One head of one query.
template <class T>
class Row {
 public:
  using Acc = AccType<T>;

  __device__ Row(const Attention& task, int64_t row)
      : task_(task), first_point_(row * task.points) {
    const int head = unravel(row, task.heads);
    offset = task.offset_of(quotient(row, task.queries), head);
  }

  // Calls visit(the point's place in `weights`, its level, its sample).
  template <class Visit>
  __device__ __forceinline__ void for_each_sample(Visit visit) const {
    DETOPS_ROLLED_ON_GPU
    for (int i = 0; i < task_.level_count; ++i) {
      const AttentionLevel& level = task_.levels[i];
      DETOPS_ROLLED_ON_GPU
      for (int j = level.points.begin; j < level.points.end; ++j) {
        const int64_t point = first_point_ + j;
        const auto [x, y] = task_.locations.as<Vector<Acc, 2>>()[point].value;
        const Acc weight = task_.weights.as<Acc>()[point];
        const auto [height, width, first, _] = level;
        visit(point, level,
              task_.discrete ? attention_sample<true, true>(x, y, weight, height, width, first)
                             : attention_sample<false, true>(x, y, weight, height, width, first));
      }
    }
  }

  int64_t offset;  // of its channels in the first pixel

 private:
  const Attention& task_;
  int64_t first_point_;
};

template <class T>
struct Attend {
  AttentionForward call;

  __device__ void operator()(int64_t thread) const {
    const Attention& task = call.inputs;
    T* output = call.output.as<T>() + thread * Channels<T>::kSize;
    const int channel = unravel(thread, task.channels / Channels<T>::kSize) * Channels<T>::kSize;
    const Row<T> row(task, thread);
    const T* first = task.value.as<T>() + row.offset + channel;
    ChannelSums<T> sums{};
    row.for_each_sample([&](int64_t, const AttentionLevel&, const auto& sample) {
      Corners<T>(sample, first, task.pixel_stride()).add_to(sums, sample);
    });
    store_channels(output, sums);
  }
};

// The thread count is a multiple of the warp's, and those past the last row repeat it.
template <class T>
struct DifferentiatePoints {
  AttentionBackward call;
  int64_t rows;

  __device__ void operator()(int64_t thread) const {
    using Acc = AccType<T>;
    const Attention& task = call.inputs;
    const int64_t index = min_of(thread / kLanesPerSample<T>, rows - 1);
    const Row<T> row(task, index);
    row.for_each_sample([&](int64_t point, const AttentionLevel& level, const auto& sample) {
      const SampleGradient<Acc> gradient =
          sample_gradient(sample, task.value.as<T>() + row.offset, task.pixel_stride(),
                          call.grad_output.as<T>() + index * task.channels, task.channels);
      if (thread != index * kLanesPerSample<T>) return;
      call.grad_locations.as<Vector<Acc, 2>>()[point] = {
          {gradient.x * level.width, gradient.y * level.height}};
      call.grad_weights.as<Acc>()[point] = gradient.weight;
    });
  }
};

template <class T>
struct SendToValues {
  AttentionBackward call;

  template <class Add>
  __device__ __forceinline__ void operator()(int64_t thread, const Add& add) const {
    const Attention& task = call.inputs;
    const int64_t index = thread / kScatterLanes;
    const int channel = thread % kScatterLanes;
    const Row<T> row(task, index);
    row.for_each_sample([&](int64_t, const AttentionLevel&, const auto& sample) {
      scatter_sample(sample, row.offset + channel, task.pixel_stride(),
                     call.grad_output.as<T>() + index * task.channels + channel, task.channels,
                     add);
    });
  }
};

}  // namespace

template <>
void AttentionForward::run<Target::kCuda>(Context& context) const {
  with_type(Floats{}, output.dtype, [&]<class T>(T) {
    const int64_t elements = inputs.batch * inputs.queries * inputs.pixel_stride();
    for_each<kMinBlocks<T>>(elements / Channels<T>::kSize, context, Attend<T>{*this});
  });
}

template <>
void AttentionBackward::run<Target::kCuda>(Context& context) const {
  const int64_t rows = inputs.batch * inputs.queries * inputs.heads;
  with_type(Floats{}, grad_output.dtype, [&]<class T>(T) {
    for_each<kMinBlocks<T>>(round_up(rows * kLanesPerSample<T>, kWarp), context,
                            DifferentiatePoints<T>{*this, rows});
    const Scatter<AccType<T>> scatter{.sums = grad_value.as<AccType<T>>(),
                                      .elements = inputs.offset_of(inputs.batch, 0),
                                      .max_terms = inputs.queries * inputs.points,
                                      .deterministic = deterministic};
    fill_bytes(scatter.sums, scatter.elements, 0, context);
    scatter.add(rows * kScatterLanes, SendToValues<T>{*this}, context);
  });
}

}  // namespace detops
