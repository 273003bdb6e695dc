#include <algorithm>
#include <cstring>

#include "cpu/interleave.h"
#include "cpu/separable.h"
#include "ops/paste_masks/paste_masks.h"

namespace detops {
namespace {

constexpr int kRowsPerJob = 128;

template <class Acc, class Coord>
class Paster {
 public:
  void paste(const PasteMasks& task, int64_t mask, Span rows) {
    const Maps& image = task.images.level[0];
    const auto region = task.boxes.region_of<Coord>(mask, task.images, task.masks);
    Acc* line = line_.reserve(image.width);
    const bool binary = image.dtype.integral();
    const auto threshold = static_cast<Acc>(task.threshold);
    const auto write = [&](int y, Span columns) {
      const Strip strip = Strip::of_row(image, mask, 0, 1, y, columns);
      if (!binary) return deinterleave(line, 1, strip);
      uint8_t* __restrict flags = strip.first.as<uint8_t>();
      for (int i = 0; i < columns.size(); ++i) flags[i] = line[i] > threshold;
    };

    const Strip first_row = Strip::of_row(image, mask, 0, 1, rows.begin, {0, image.width});
    std::memset(first_row.first.data, binary && 0 > threshold,
                int64_t{rows.size()} * image.width * image.dtype.bytes);
    if (!region.pooled()) {
      std::fill_n(line, image.width, region.fill_value());
      for (int y = rows.begin; y < rows.end; ++y) write(y, {0, image.width});
      return;
    }
    const Span ys = region.y.pixels.intersect(rows), xs = region.x.pixels;
    if (ys.empty() || xs.empty()) return;

    // A row of the mask is stretched once, for all the image rows that blend it.
    Sample<Coord>* sources = sources_.reserve(xs.size());
    for (int i = 0; i < xs.size(); ++i) sources[i] = region.x.source(xs.begin + i);
    const auto stretch = [&](int row, Acc* to) {
      for (int i = 0; i < xs.size(); ++i) to[i] = task.along_row<Acc>(mask, row, sources[i]);
    };
    Acc *upper = stretched_.reserve(2 * xs.size()), *lower = upper + xs.size();
    for (int y = ys.begin, upper_row = INT32_MIN; y < ys.end; ++y) {
      const Sample<Coord> source = region.y.source(y);
      if (source.low != upper_row) {
        if (source.low == upper_row + 1) {
          std::swap(upper, lower);
        } else {
          stretch(source.low, upper);
        }
        stretch(source.low + 1, lower);
        upper_row = source.low;
      }
      const auto fraction = static_cast<Acc>(source.fraction);
      for (int i = 0; i < xs.size(); ++i) line[i] = PasteMasks::blend(upper[i], lower[i], fraction);
      write(y, xs);
    }
  }

 private:
  Buffer<Sample<Coord>> sources_;
  Buffer<Acc> stretched_, line_;
};

}  // namespace

template <>
void PasteMasks::run<kTarget>(Context&) const {
  const Maps& image = images.level[0];
  const int bands = ceil_div(image.height, kRowsPerJob);
  with_type(ComputeTypes{}, masks.dtype, [&]<class Acc>(Acc) {
    with_type(ComputeTypes{}, boxes.boxes.dtype, [&]<class Coord>(Coord) {
      parallel_for<Paster<Acc, Coord>>(
          masks.batch * bands, 1.0 * image.area() / bands, [&](int64_t job, auto& paster) {
            paster.paste(*this, job / bands, nth_span(job % bands, kRowsPerJob, image.height));
          });
    });
  });
}

template <>
void PasteMasksBackward::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, boxes.boxes.dtype,
            [&]<class Coord>(Coord) { pool_separable<Coord>(grad_images, boxes, grad_masks, 0); });
}

}  // namespace detops
