// The direct route for planar maps: output[channel, pixel] = weight[channel, :] * windows[:,
// pixel].
//
// The weights are the left operand, so they are read where they are. The windows of a block of
// pixels are copied into panels, which is a plain copy along the rows of each plane.
#include <span>
#include <vector>

#include "ops/conv2d/routes.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

// Up to one vector of neighbouring output pixels, for one column of the window. It serves every row
// of the window and every channel.
struct Piece {
  int64_t from, to;            // in a plane of the input, and in the panels
  int row;                     // of the input, for the window's first
  Span on_map;                 // the lanes that do not read padding
  native::LaneMask low, high;  // those lanes in the input, where a stride of 2 takes two vectors
};

class WindowPanels {
 public:
  // Returns the panels of `count` pixels from `first` on.
  const float* pack(const Conv2d& task, int64_t image, int64_t first, int count) {
    // Each piece stores a whole vector, whose spare lanes a later one overwrites.
    stride_ = task.depth() * kPanelWidth + kCacheLine / sizeof(float);
    float* panels = panels_.reserve(ceil_div(count, kPanelWidth) * stride_);
    plan(task, first, count);
    with_constant<3>(min_of(task.x.stride, 3),
                     [&](auto stride) { copy<stride>(task, image, panels); });
    return panels;
  }

  int64_t stride() const { return stride_; }

 private:
  void plan(const Conv2d& task, int64_t first, int count) {
    const int64_t width = task.is_pointwise() ? task.output.area() : task.output.width;
    const int step = task.x.stride, wide = min_of(step, 2);
    pieces_.clear();
    for (int tap = 0; tap < task.x.kernel; ++tap) {
      int64_t y = first / width, x = first % width;
      for (int column = 0; column < count;) {
        const int room = min_of(kPanelWidth - column % kPanelWidth, count - column);
        const int lanes = static_cast<int>(min_of<int64_t>(min_of(kFloatLanes, room), width - x));
        Piece& piece = pieces_.emplace_back();
        piece.to = column / kPanelWidth * stride_ + tap * kPanelWidth + column % kPanelWidth;
        piece.from = x, piece.row = 0, piece.on_map = {0, lanes};
        if (!task.is_pointwise()) {  // or else the whole plane is one row
          const int start = task.x.position(static_cast<int>(x), tap);
          piece.row = task.y.position(static_cast<int>(y), 0);
          piece.from = int64_t{piece.row} * task.input.width + start;
          if (start < 0 || start + int64_t{lanes} * step > task.input.width) {
            piece.on_map = where_between(piece.on_map, int64_t{0}, task.input.width - int64_t{1},
                                         [&](int64_t lane) { return start + lane * step; });
          }
        }
        const auto mask = [&](int shift) {
          const Span read{piece.on_map.begin * wide - shift,
                          (piece.on_map.end - 1) * wide + 1 - shift};
          const Span held = read.intersect({0, kFloatLanes});
          return native::LaneMask(held.empty() ? Span{} : held);
        };
        piece.low = mask(0), piece.high = mask(kFloatLanes);
        column += lanes, x += lanes;
        if (x == width) x = 0, ++y;
      }
    }
  }

  // kStride is 3 for any greater one too.
  template <int kStride>
  DETOPS_FLATTEN void copy(const Conv2d task, int64_t image, float* panels) const {
    const Maps& input = task.input;
    const std::span<const Piece> pieces = pieces_;
    // Few planes are walked often enough for the hardware to fetch them.
    const int64_t ahead = input.channels > 8 ? 4 * input.channel_stride : 0;
    for (int64_t channel = 0; channel < input.channels; ++channel) {
      for (int i = 0; i < task.y.kernel; ++i, panels += task.x.kernel * kPanelWidth) {
        const int down = i * task.y.dilation;
        const float* plane = input.at<float>(image, channel) + int64_t{down} * input.width;
        for (const Piece& piece : pieces) {
          const float* from = plane + piece.from;
          FloatVec values(0);
          if (Span{0, input.height}.contains(piece.row + down)) {
            __builtin_prefetch(from + ahead);
            if constexpr (kStride == 1) {
              values = piece.low.load(from);
            } else if constexpr (kStride == 2) {
              __builtin_prefetch(from + ahead + kFloatLanes);
              values =
                  native::even_lanes(piece.low.load(from), piece.high.load(from + kFloatLanes));
            } else {
              for (int lane = piece.on_map.begin; lane < piece.on_map.end; ++lane) {
                values.lanes[lane] = from[int64_t{lane} * task.x.stride];
              }
            }
          }
          store(panels + piece.to, values);
        }
      }
    }
  }

  std::vector<Piece> pieces_;
  Buffer<float> panels_;
  int64_t stride_ = 0;
};

struct PlanarState {
  WindowPanels windows;
  alignas(kCacheLine) float sums[kRowsPerPass * kPanelWidth];
};

}  // namespace

void convolve_planar(const Conv2d& task) {
  const int64_t depth = task.depth(), area = task.output.area(), outputs = task.output.channels;
  // Wide blocks give memory longer runs of each plane.
  const int64_t widest =
      clamp<int64_t>(kCachedFloats / depth / kPanelWidth * kPanelWidth, kPanelWidth, 512);
  const int64_t groups = ceil_div<int64_t>(outputs, kProductRows);
  const Division division(task.output.batch, area, kPanelWidth, widest, groups,
                          cycles_of_direct_route(task));
  const int64_t blocks_per_image = division.blocks / task.output.batch;
  const int pass = depth <= kProductDepth ? kProductRows : kRowsPerPass;

  division.for_each_job<PlanarState>(
      groups, [&](int64_t block, int64_t begin, int64_t end, PlanarState& state) {
        const int64_t image = block / blocks_per_image,
                      first = block % blocks_per_image * division.block;
        const int count = static_cast<int>(min_of(division.block, area - first));
        const float* panels = state.windows.pack(task, image, first, count);
        const int64_t last = min_of(end * kProductRows, outputs);
        for (int64_t channel = begin * kProductRows; channel < last; channel += pass) {
          for (int column = 0; column < count; column += kPanelWidth) {
            const float* panel = panels + column / kPanelWidth * state.windows.stride();
            multiply_and_store</*kChannelsLast=*/false>(
                task,
                {.left = task.weight.at<float>(channel, 0),
                 .left_stride = depth,
                 .rows = static_cast<int>(min_of<int64_t>(pass, last - channel)),
                 .panel = panel,
                 .columns = min_of(kPanelWidth, count - column),
                 .depth = depth,
                 .sums = state.sums,
                 .next_panel = panel},
                channel, task.output.offset(image, channel) + first + column);
          }
        }
      });
}

}  // namespace DETOPS_ISA
}  // namespace detops
