#include "cuda/separable.cuh"
#include "ops/paste_masks/paste_masks.h"

namespace detops {
namespace {

using namespace cuda;

constexpr int kRowsPerThread = 16;  // which share the box and the column's taps

template <class Out, class Acc, class Coord>
struct PasteColumn {
  PasteMasks task;

  __device__ void operator()(int64_t mask) const {
    const Maps& image = task.images.level[0];
    const int x = unravel(mask, image.width);
    const Span rows = nth_span(unravel(mask, ceil_div(image.height, kRowsPerThread)),
                               kRowsPerThread, image.height);
    const auto region = task.boxes.region_of<Coord>(mask, task.images, task.masks);
    const Span inside = region.x.pixels.contains(x) ? region.y.pixels : Span{};
    const Sample<Coord> across = region.x.source(x);
    for (int y = rows.begin; y < rows.end; ++y) {
      Acc value = region.fill_value();
      if (inside.contains(y)) {
        const Sample<Coord> down = region.y.source(y);
        value = PasteMasks::blend(task.along_row<Acc>(mask, down.low, across),
                                  task.along_row<Acc>(mask, down.low + 1, across),
                                  static_cast<Acc>(down.fraction));
      }
      if constexpr (std::is_integral_v<Out>) value = value > static_cast<Acc>(task.threshold);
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
    with_type(ComputeTypes{}, masks.dtype, [&]<class Acc>(Acc) {
      with_type(ComputeTypes{}, boxes.boxes.dtype, [&]<class Coord>(Coord) {
        if constexpr (std::is_integral_v<Out> || std::is_same_v<AccType<Out>, Acc>) {
          for_each<kMinBlocks<Acc, Coord>>(threads, context, PasteColumn<Out, Acc, Coord>{*this});
        }
      });
    });
  });
}

template <>
void PasteMasksBackward::run<Target::kCuda>(Context& context) const {
  SeparablePooling(boxes, boxes.boxes.dtype, grad_images, grad_masks, {}, context).forward();
}

}  // namespace detops
