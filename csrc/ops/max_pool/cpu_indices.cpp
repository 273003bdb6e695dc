// Max pooling with indices, one row of the output at a time.
//
// The input rows under it are copied into padded lines, split by their pixels' remainder of the
// stride. A tap is then one offset for the whole row, and a vector of windows meets all its taps in
// registers. A pixel is all the channels that are adjacent in memory.
#include <algorithm>
#include <vector>

#include "cpu/interleave.h"
#include "cpu/order.h"
#include "cpu/runtime.h"
#include "ops/max_pool/max_pool.h"

namespace detops {
namespace {

template <class L>
class RowLocator {
 public:
  // `corner` is the row's first window. Returns false if a window holds only -inf, since its
  // winner cannot be told from padding.
  bool pool(const MaxPoolWithIndices& task, const Voxel& corner) {
    const int64_t length = task.output.size[2] * task.input.pixel_stride;
    read_lines(task, corner);
    L* maxima = maxima_.reserve(length + kLanes<V>);
    L* winners = winners_.reserve(length + kLanes<V>);
    for (int64_t i = 0; i < length; i += kLanes<V>) {
      auto best = Maximum<V, 1>::of_nothing(kLowest<L>);
      for (const Tap& tap : taps_) best.offer(load<V>(lines_.data() + tap.offset + i), {tap.pixel});
      store(maxima + i, best.value);
      store(winners + i, best.source[0]);
    }
    if (std::count(winners, winners + length, L(kNowhere)) > 0) return false;

    const Array values = task.output.array;
    const int64_t offset = task.output.offset(corner);
    deinterleave(
        maxima, 1,
        {{values.as<char>() + offset * values.dtype.bytes, values.dtype}, length, 1, 1, 1, 0});
    write_indices(task, corner, task.indices + offset);
    return true;
  }

 private:
  using V = Vec<L>;

  struct Tap {
    int64_t offset;  // in the lines
    L pixel;         // of the input, counted from the window's first row
  };

  void read_lines(const MaxPoolWithIndices& task, const Voxel& corner) {
    const Volume& input = task.input;
    const auto& [deep, down, across] = task.window.axis;
    const int64_t lanes = input.pixel_stride, phases = lesser(across.stride, across.extent());
    const int64_t slots = ceil_div(across.span(task.output.size[2]), across.stride);
    const Taps zs = deep.taps(corner.z, input.size[0]), ys = down.taps(corner.y, input.size[1]);
    const int64_t rows = lesser(deep.kernel, input.size[0]) * lesser(down.kernel, input.size[1]);
    if (!lines_.data()) {
      const int64_t size = rows * phases * slots * lanes + kLanes<V>;
      std::fill_n(lines_.reserve(size), size, kLowest<L>);  // padding is never overwritten
    }

    taps_.clear();
    first_pixel_ = input.pixel(zs.begin, ys.begin, -across.pad);
    int64_t line = 0;
    for (int64_t z = zs.begin; z < zs.end; z += zs.step) {
      for (int64_t y = ys.begin; y < ys.end; y += ys.step, line += phases * slots) {
        for (int64_t phase = 0; phase < phases; ++phase) {
          const int64_t first =
              quotient(greater<int64_t>(across.pad - phase, 0) + across.stride - 1, across.stride);
          const int64_t x = across.start(first) + phase;
          const int64_t pixels = lesser(
              slots - first,
              quotient(greater<int64_t>(input.size[2] - x, 0) + across.stride - 1, across.stride));
          if (pixels <= 0) continue;
          char* data =
              input.array.as<char>() +
              input.offset({corner.image, corner.channel, z, y, x}) * input.array.dtype.bytes;
          interleave({{data, input.array.dtype},
                      pixels,
                      across.stride * lanes,
                      static_cast<int>(lanes),
                      1,
                      down.stride * input.size[2] * lanes},
                     lines_.data() + (line + phase * slots + first) * lanes,
                     static_cast<int>(lanes));
        }
        for (int64_t x = 0; x < across.extent(); x += across.dilation) {
          int64_t slot = x;
          const int64_t phase = take_digit(slot, across.stride);
          taps_.push_back({(line + phase * slots + slot) * lanes,
                           static_cast<L>(input.pixel(z, y, x - across.pad) - first_pixel_)});
        }
      }
    }
  }

  void write_indices(const MaxPoolWithIndices& task, const Voxel& corner,
                     int64_t* __restrict indices) const {
    const Volume input = task.input;
    const int64_t lanes = input.pixel_stride, width = task.output.size[2], plane = input.pixels();
    const int64_t stride = task.window.axis[2].stride;
    const int64_t first = Indexing{}.index(input, corner.image, corner.channel, 0) + first_pixel_;
    const auto write_run = [&](int64_t begin, int64_t count, int64_t base, int64_t step) {
      const L* winners = winners_.data();
      for (int64_t i = begin; i < begin + count; ++i, base += step)
        indices[i] = base + static_cast<int32_t>(winners[i]);
    };
    if (lanes == 1) write_run(0, width, first, stride);
    for (int64_t x = 0; x < width && lanes > 1; ++x)
      write_run(x * lanes, lanes, first + x * stride, plane);
    for (int64_t i = 0; i < width * lanes && task.indexing.column_major; ++i) {
      indices[i] = task.indexing.index(input, 0, indices[i] / plane, indices[i] % plane);
    }
  }

  Buffer<L> lines_, maxima_, winners_;
  std::vector<Tap> taps_;
  int64_t first_pixel_ = 0;
};

// Winners are counted in floating-point lanes, which must also hold every value.
bool suits_vectors(const MaxPoolWithIndices& task) {
  const auto& [deep, down, across] = task.window.axis;
  const double reach =
      (1.0 * (deep.extent() - 1) * task.input.size[1] + down.extent()) * task.input.size[2] +
      across.extent();
  const DType dtype = task.input.array.dtype;
  return reach < (1 << 24) && !(dtype.integral() && dtype.bytes == 8) &&
         task.input.pixel_stride <= INT32_MAX &&
         has_modest_padding(task.input, task.window, task.output);
}

template <class L>
void pool_rows(const MaxPoolWithIndices& task) {
  const int64_t length = task.output.size[2] * task.input.pixel_stride;
  const bool vectors = suits_vectors(task);
  parallel_for<RowLocator<L>>(task.output.numel() / length, 10.0 * length,
                              [&](int64_t row, RowLocator<L>& locator) {
                                if (vectors && locator.pool(task, task.output.voxel(row * length)))
                                  return;
                                with_type(Numbers{}, task.input.array.dtype, [&]<class T>(T) {
                                  for (int64_t i = row * length; i < (row + 1) * length; ++i)
                                    task.pool_one<T>(task.output.voxel(i));
                                });
                              });
}

}  // namespace

template <>
void MaxPoolWithIndices::run<kTarget>(Context&) const {
  const DType dtype = input.array.dtype;
  dtype.bytes <= 2 || dtype == kDType<float> ? pool_rows<float>(*this) : pool_rows<double>(*this);
}

}  // namespace detops
