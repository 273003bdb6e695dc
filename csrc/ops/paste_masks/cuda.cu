#include "cuda/pool_separable.cuh"
#include "ops/paste_masks/paste_masks.h"

namespace detops {
namespace {

using namespace cuda;

constexpr int kRowsPerThread = 16;  // which share the box and the column's taps

template <class Out, class S, class Real>
struct PasteColumn {
  PasteMasks task;

  __device__ void operator()(int64_t mask) const {
    const Maps& image = task.images.level[0];
    const int x = take_digit(mask, image.width);
    const Span rows = nth_span(take_digit(mask, ceil_div(image.height, kRowsPerThread)),
                               kRowsPerThread, image.height);
    const auto region = task.boxes.place<Real>(mask, task.images, task.masks);
    const Span inside = region.x.pixels.contains(x) ? region.y.pixels : Span{};
    const Sample<Real> across = region.x.source(x);
    for (int y = rows.begin; y < rows.end; ++y) {
      S value = region.blank();
      if (inside.contains(y)) {
        const Sample<Real> down = region.y.source(y);
        value = PasteMasks::blend(task.along_row<S>(mask, down.low, across),
                                  task.along_row<S>(mask, down.low + 1, across),
                                  static_cast<S>(down.fraction));
      }
      if constexpr (std::is_integral_v<Out>) value = value > static_cast<S>(task.threshold);
      *image.at<Out>(mask, 0, y, x) = static_cast<Out>(value);
    }
  }
};

}  // namespace

template <>
void PasteMasks::run<Target::kCuda>(Context& context) const {
  const Maps& image = images.level[0];
  const int64_t threads = image.batch * ceil_div(image.height, kRowsPerThread) * image.width;
  with_type(FloatsAndBytes{}, image.dtype, [&]<class Out>(Out) {
    with_type(Reals{}, masks.dtype, [&]<class S>(S) {
      with_type(Reals{}, boxes.boxes.dtype, [&]<class Real>(Real) {
        if constexpr (std::is_integral_v<Out> || std::is_same_v<Sum<Out>, S>) {
          for_each(threads, context, PasteColumn<Out, S, Real>{*this});
        }
      });
    });
  });
}

template <>
void PasteMasksBackward::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, boxes.boxes.dtype, [&]<class Real>(Real) {
    pool_separable<Real>(grad_images, boxes, grad_masks, 0, context);
  });
}

}  // namespace detops
