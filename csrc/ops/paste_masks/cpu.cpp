#include <algorithm>
#include <cstring>

#include "cpu/interleave.h"
#include "cpu/run_encoder.h"
#include "cpu/separable.h"
#include "ops/paste_masks/aligned_paste.h"
#include "ops/paste_masks/paste_masks.h"
#include "ops/paste_masks/row_resizer.h"

namespace detops {
namespace {

constexpr int kRowsPerJob = 128;

template <class Acc, class Coord>
class Paster {
 public:
  void paste(const PasteMasks& task, int64_t index, Span rows) {
    const Maps& image = task.images.level[0];
    const auto mask = task.mask<Acc, Coord>(index);
    const bool binary = image.dtype.integral();
    const auto threshold = static_cast<Acc>(task.threshold);
    const auto write = [&](int y, Span columns, const Acc* line) {
      const Strip strip = Strip::of_row(image, index, 0, 1, y, columns);
      if (!binary) return deinterleave(line, 1, strip);
      flag_above(threshold, line, columns.size(), strip.first.as<uint8_t>());
    };

    const bool background = binary && 0 > threshold;
    if (background || !task.zeroed) {
      const Strip first_row = Strip::of_row(image, index, 0, 1, rows.begin, {0, image.width});
      std::memset(first_row.first.data, background,
                  int64_t{rows.size()} * image.width * image.dtype.bytes);
    }
    if (mask.region.pooled()) return resizer_.resize(mask, rows, write);
    std::fill_n(filled_.reserve(image.width), image.width, mask.region.fill_value());
    for (int y = rows.begin; y < rows.end; ++y) write(y, {0, image.width}, filled_.data());
  }

  std::string encode(const PasteMasksRle& task, int64_t index) {
    const Maps& image = task.images.level[0];
    const auto mask = task.mask<Acc, Coord>(index);
    const auto threshold = static_cast<Acc>(task.threshold);
    const bool background = mask.region.fill_value() > threshold;
    encoder_.start(mask.window(), background);
    resizer_.resize(mask, {0, image.height}, [&](int, Span columns, const Acc* line) {
      flag_above(threshold, line, columns.size(), flags_.reserve(columns.size()));
      encoder_.add_row(flags_.data());
    });
    return encoder_.finish(image.height, image.width);
  }

 private:
  RowResizer<Acc, Coord> resizer_;
  Buffer<Acc> filled_;
  Buffer<uint8_t> flags_;
  RunEncoder encoder_;
};

}  // namespace

template <>
void PasteMasks::run<kTarget>(Context&) const {
  const Maps& image = images.level[0];
  const int bands = ceil_div(image.height, kRowsPerJob);
  with_types([&]<class Acc, class Coord>(Acc, Coord) {
    parallel_for<Paster<Acc, Coord>>(
        masks.batch * bands, 1.0 * image.area() / bands, [&](int64_t job, auto& paster) {
          paster.paste(*this, job / bands, nth_span(job % bands, kRowsPerJob, image.height));
        });
  });
}

template <>
void PasteAlignedMasks::run<kTarget>(Context&) const {
  const int bands = ceil_div(images.height, kRowsPerJob);
  parallel_for<RowResizer<float, float>>(
      images.count * bands, 0.3 * images.area() / bands, [&](int64_t job, auto& resizer) {
        const int64_t index = job / bands;
        const Span rows = nth_span(job % bands, kRowsPerJob, images.height);
        images.clear(index, rows);
        resizer.resize(mask(index), rows, [&](int y, Span columns, const float* line) {
          flag_above(threshold, line, columns.size(), images.row(index, y) + columns.begin);
        });
      });
}

template <>
void PasteMasksRle::run<kTarget>(Context&) const {
  with_types([&]<class Acc, class Coord>(Acc, Coord) {
    parallel_jobs<Paster<Acc, Coord>>(
        masks.batch, masks.batch * (0.05 * images.level[0].area()),
        [&](int64_t mask, auto& paster) { texts[mask] = paster.encode(*this, mask); });
  });
}

template <>
void PasteMasksBackward::run<kTarget>(Context&) const {
  pool_separable(grad_images, boxes, boxes.boxes.dtype, grad_masks, 0);
}

}  // namespace detops
