#include "cuda/run_encoder.cuh"
#include "cuda/separable.cuh"
#include "ops/paste_masks/aligned_paste.h"
#include "ops/paste_masks/assemble_masks.h"
#include "ops/paste_masks/paste_masks.h"

namespace detops {
namespace {

using namespace cuda;

constexpr int kRowsPerThread = 16;  // which share the box and the column's taps

// A resized mask down one column of its window. Two rows of the source serve several pixels.
template <Resizable Mask>
class ColumnResizer {
 public:
  using Acc = typename Mask::Acc;

  __device__ ColumnResizer(const Mask& mask, int x) : mask_(mask), across_(mask.source_column(x)) {}

  __device__ __forceinline__ Acc at(int y) {
    const auto down = mask_.source_row(y);
    if (down.low != upper_row_) {
      upper_ = down.low == upper_row_ + 1 ? lower_ : mask_.along_row(down.low, across_);
      lower_ = mask_.along_row(down.low + 1, across_);
      upper_row_ = down.low;
    }
    return blend(upper_, lower_, down);
  }

 private:
  Mask mask_;
  Sample<typename Mask::Coord> across_;
  int upper_row_ = INT32_MIN;
  Acc upper_ = 0, lower_ = 0;
};

// The pixels of one thread.
struct ColumnPiece {
  int64_t image;
  int x;
  Span rows;

  static int64_t count(int64_t images, int height, int width) {
    return images * ceil_div(height, kRowsPerThread) * width;
  }

  __device__ ColumnPiece(int64_t index, int height, int width) {
    x = unravel(index, width);
    rows = nth_span(unravel(index, ceil_div(height, kRowsPerThread)), kRowsPerThread, height);
    image = index;
  }

  // Calls write(y, value) for each, with `outside` beyond the mask's window.
  template <Resizable Mask, class Write>
  __device__ __forceinline__ void resize(const Mask& mask, typename Mask::Acc outside,
                                         Write write) const {
    const Span inside = mask.window().columns.contains(x) ? mask.window().rows : Span{};
    ColumnResizer<Mask> column(mask, x);
    DETOPS_ROLLED_ON_GPU
    for (int y = rows.begin; y < rows.end; ++y)
      write(y, inside.contains(y) ? column.at(y) : outside);
  }
};

template <class Out, class Acc, class Coord>
struct PasteColumn {
  PasteMasks task;

  __device__ void operator()(int64_t index) const {
    const Maps& image = task.images.level[0];
    const ColumnPiece piece(index, image.height, image.width);
    const auto mask = task.mask<Acc, Coord>(piece.image);
    piece.resize(mask, mask.region.fill_value(), [&](int y, Acc value) {
      if constexpr (std::is_integral_v<Out>) value = value > static_cast<Acc>(task.threshold);
      *image.at<Out>(piece.image, 0, y, piece.x) = static_cast<Out>(value);
    });
  }
};

struct AlignedColumn {
  PasteAlignedMasks task;

  __device__ void operator()(int64_t index) const {
    const ColumnPiece piece(index, task.images.height, task.images.width);
    piece.resize(task.mask(piece.image), 0, [&](int y, float value) {
      task.images.row(piece.image, y)[piece.x] = value > task.threshold;
    });
  }
};

template <class Acc>
struct AssembleColumn {
  AssembleMasks task;

  __device__ void operator()(int64_t index) const {
    const ColumnPiece piece(index, task.masks.height, task.masks.width);
    piece.resize(task.mask<Acc>(piece.image), 0,
                 [&](int y, Acc value) { task.masks.row(piece.image, y)[piece.x] = value > 0; });
  }
};

template <class Acc, class Coord>
struct PastedColumns {
  Pasting task;

  template <class Scan>
  __device__ __forceinline__ void operator()(int64_t index, int x, Scan scan) const {
    const auto mask = task.mask<Acc, Coord>(index);
    const auto threshold = static_cast<Acc>(task.threshold);
    ColumnResizer<PastedMask<Acc, PasteAxis<Coord>>> column(mask, x);
    scan(mask.window().columns.contains(x) ? mask.window().rows : Span{},
         mask.region.fill_value() > threshold, [&](int y) { return column.at(y) > threshold; });
  }
};

}  // namespace

template <>
void PasteMasks::run<Target::kCuda>(Context& context) const {
  const Maps& image = images.level[0];
  const int64_t threads = ColumnPiece::count(image.batch, image.height, image.width);
  with_type(FloatsAndBytes{}, image.dtype, [&]<class Out>(Out) {
    with_types([&]<class Acc, class Coord>(Acc, Coord) {
      if constexpr (std::is_integral_v<Out> || std::is_same_v<AccType<Out>, Acc>) {
        for_each<kMinBlocks<Acc, Coord>>(threads, context, PasteColumn<Out, Acc, Coord>{*this});
      }
    });
  });
}

template <>
void PasteAlignedMasks::run<Target::kCuda>(Context& context) const {
  for_each<kMinBlocks<float>>(ColumnPiece::count(images.count, images.height, images.width),
                              context, AlignedColumn{*this});
}

template <>
void PasteMasksRle::run<Target::kCuda>(Context& context) const {
  const Maps& image = images.level[0];
  with_types([&]<class Acc, class Coord>(Acc, Coord) {
    encode_runs(PastedColumns<Acc, Coord>{*this}, masks.batch, image.height, image.width, texts,
                context);
  });
}

template <>
void AssembleMasks::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, prototypes.dtype, [&]<class Acc>(Acc) {
    for_each<kMinBlocks<Acc>>(ColumnPiece::count(masks.count, masks.height, masks.width), context,
                              AssembleColumn<Acc>{*this});
  });
}

template <>
void PasteMasksBackward::run<Target::kCuda>(Context& context) const {
  SeparablePooling(boxes, boxes.boxes.dtype, grad_images, grad_masks, {}, context).forward();
}

}  // namespace detops
