// Max pooling with indices, one row of the output at a time.
//
// Where a pixel's floating-point channels fill a Block, windows are read in place. Otherwise the
// input rows are copied into padded lines, split by their pixels' remainder of the stride. A tap is
// then one offset for the whole row, and a vector of windows meets all its taps in registers.
// Windows that are far apart or few would leave such vectors empty, so each is searched along its
// own rows.
#include <algorithm>
#include <vector>

#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "cpu/order.h"
#include "cpu/parallel.h"
#include "ops/max_pool/max_pool.h"

namespace detops {
namespace {

template <class Acc>
class RowArgmax {
 public:
  // `corner` is the row's first window. Returns false if a window holds only -inf, since its
  // argmax cannot be told from padding, or if it needs the last of its NaNs.
  bool pool(const MaxPoolWithIndices& task, const Voxel& corner) {
    const int64_t length = task.output.size[2] * task.input.pixel_stride;
    const Volume& input = task.input;
    const auto& [deep, down, across] = task.window.axis;
    zs_ = deep.taps(corner.z, input.size[0]);
    ys_ = down.taps(corner.y, input.size[1]);
    first_pixel_ = input.pixel(zs_.begin, ys_.begin, -across.pad);
    Acc* maxima = maxima_.reserve(length + kLanes<V>);
    Acc* argmax = argmax_.reserve(length + kLanes<V>);
    if (input.pixel_stride >= kLanes<Block<Acc>> && !input.array.dtype.integral()) {
      with_type(FloatsWithAcc<Acc>{}, input.array.dtype,
                [&]<class T>(T) { search_in_place<T>(task, corner.image); });
    } else {
      read_lines(task, corner);
      search_lines(length);
    }
    if (std::count(argmax, argmax + length, Acc(kNoIndex)) > 0) return false;
    const auto is_nan = [](Acc value) { return value != value; };
    if (task.indexing.as_torch && std::count_if(maxima, maxima + length, is_nan) > 0) return false;

    deinterleave(maxima, 1, Strip::flat(task.output.from(corner), length));
    write_indices(task, corner, task.indices + task.output.offset(corner));
    return true;
  }

 private:
  using V = Vec<Acc>;

  struct Tap {
    int64_t offset;  // in the lines, or in the image
    Acc pixel;       // of the input, counted from the window's first row
  };

  template <class Pack, class T>
  DETOPS_INLINE void search(const T* from, int64_t to) const {
    auto best = Maximum<Pack, 1>::of_empty(kLowest<Acc>);
    for (const Tap& tap : taps_) best.update(load<Pack>(from + tap.offset), {tap.pixel});
    store(maxima_.data() + to, best.value);
    store(argmax_.data() + to, best.argmax[0]);
  }

  template <class T>
  void search_in_place(const MaxPoolWithIndices& task, int64_t image) {
    const Volume& input = task.input;
    const WindowAxis& across = task.window.axis[2];
    const T* data = input.array.as<T>() + image * input.image_stride;
    const int64_t lanes = input.pixel_stride;
    Taps listed{};  // windows clear of the padding share one list
    for (int64_t window = 0; window < task.output.size[2]; ++window) {
      const int64_t shift = window * across.stride;
      Taps xs = across.taps(window, input.size[2]);
      xs.begin -= shift;
      xs.end -= shift;
      if (window == 0 || xs.begin != listed.begin || xs.end != listed.end) {
        list_taps(input, listed = xs);
      }
      for (int64_t next = 0; next < lanes; next += kLanes<Block<Acc>>) {
        const int64_t lane = min_of(next, lanes - kLanes<Block<Acc>>);  // the last block overlaps
        search<Block<Acc>>(data + (shift * lanes + lane), window * lanes + lane);
      }
    }
  }

  void list_taps(const Volume& input, Taps xs) {
    taps_.clear();
    for (int64_t z = zs_.begin; z < zs_.end; z += zs_.step) {
      for (int64_t y = ys_.begin; y < ys_.end; y += ys_.step) {
        for (int64_t x = xs.begin; x < xs.end; x += xs.step) {
          const int64_t pixel = input.pixel(z, y, x);
          taps_.push_back({pixel * input.pixel_stride, static_cast<Acc>(pixel - first_pixel_)});
        }
      }
    }
  }

  void search_lines(int64_t length) const {
    for (int64_t i = 0; i < length; i += kLanes<V>) search<V>(lines_.data() + i, i);
  }

  void read_lines(const MaxPoolWithIndices& task, const Voxel& corner) {
    const Volume& input = task.input;
    const auto& [deep, down, across] = task.window.axis;
    const int64_t lanes = input.pixel_stride, phases = min_of(across.stride, across.extent());
    const int64_t slots = ceil_div(across.span(task.output.size[2]), across.stride);
    const int64_t rows = min_of(deep.kernel, input.size[0]) * min_of(down.kernel, input.size[1]);
    if (!lines_.data()) {
      const int64_t size = rows * phases * slots * lanes + kLanes<V>;
      std::fill_n(lines_.reserve(size), size, kLowest<Acc>);  // padding is never overwritten
    }

    taps_.clear();
    int64_t line = 0;
    for (int64_t z = zs_.begin; z < zs_.end; z += zs_.step) {
      for (int64_t y = ys_.begin; y < ys_.end; y += ys_.step, line += phases * slots) {
        for (int64_t phase = 0; phase < phases; ++phase) {
          const int64_t first =
              quotient(max_of<int64_t>(across.pad - phase, 0) + across.stride - 1, across.stride);
          const int64_t x = across.start(first) + phase;
          const int64_t pixels = min_of(
              slots - first,
              quotient(max_of<int64_t>(input.size[2] - x, 0) + across.stride - 1, across.stride));
          if (pixels <= 0) continue;
          interleave(
              {input.from({corner.image, corner.channel, z, y, x}), pixels, across.stride * lanes,
               static_cast<int>(lanes), 1, down.stride * input.size[2] * lanes},
              lines_.data() + (line + phase * slots + first) * lanes, static_cast<int>(lanes));
        }
        for (int64_t x = 0; x < across.extent(); x += across.dilation) {
          int64_t slot = x;
          const int64_t phase = unravel(slot, across.stride);
          taps_.push_back({(line + phase * slots + slot) * lanes,
                           static_cast<Acc>(input.pixel(z, y, x - across.pad) - first_pixel_)});
        }
      }
    }
  }

  void write_indices(const MaxPoolWithIndices& task, const Voxel& corner,
                     int64_t* __restrict indices) const {
    const Volume input = task.input;
    const int64_t lanes = input.pixel_stride, width = task.output.size[2], plane = input.pixels();
    const int64_t stride = task.window.axis[2].stride;
    const int64_t first =
        task.indexing.index(input, corner.image, corner.channel, 0) + first_pixel_;
    const auto write_run = [&](int64_t begin, int64_t count, int64_t base, int64_t step) {
      const Acc* argmax = argmax_.data();
      for (int64_t i = begin; i < begin + count; ++i, base += step) {
        indices[i] = base + static_cast<int32_t>(argmax[i]);
      }
    };
    if (lanes == 1) write_run(0, width, first, stride);
    for (int64_t x = 0; x < width && lanes > 1; ++x) {
      write_run(x * lanes, lanes, first + x * stride, task.indexing.channel_step(input));
    }
    for (int64_t i = 0; i < width * lanes && task.indexing.column_major; ++i) {
      indices[i] = task.indexing.index(input, 0, indices[i] / plane, indices[i] % plane);
    }
  }

  Buffer<Acc> lines_, maxima_, argmax_;
  std::vector<Tap> taps_;
  Taps zs_{}, ys_{};
  int64_t first_pixel_ = 0;
};

// One window of a plane, whose rows are at least a vector long.
template <class T>
void search_along_rows(const MaxPoolWithIndices& task, const Voxel& out, Taps xs) {
  using Acc = AccType<T>;
  using V = Vec<Acc>;
  const Volume& input = task.input;
  const Taps zs = task.window.axis[0].taps(out.z, input.size[0]);
  const Taps ys = task.window.axis[1].taps(out.y, input.size[1]);
  const int64_t corner = input.pixel(zs.begin, ys.begin, xs.begin);
  const T* data = input.array.as<T>() + input.offset(out.image, out.channel, corner);
  Maximum<V, 1> best(V(kLowest<Acc>), {0});
  for (int64_t z = zs.begin; z < zs.end; z += zs.step) {
    for (int64_t y = ys.begin; y < ys.end; y += ys.step) {
      for (int64_t x = xs.begin; x < xs.end; x += kLanes<V>) {
        const int64_t at =
            input.pixel(z, y, min_of(x, xs.end - kLanes<V>)) - corner;  // the last overlaps
        best.update(load<V>(data + at), {static_cast<Acc>(at)});
      }
    }
  }

  Acc values[kLanes<V>], places[kLanes<V>];
  store(values, best.value);
  store(places, best.argmax[0]);
  int winner = 0;
  for (int i = 1; i < kLanes<V>; ++i) {
    const bool is_earlier = places[i] + i < places[winner] + winner;
    if (is_earlier ? !Order<Acc>::beats(values[winner], values[i])
                   : Order<Acc>::beats(values[i], values[winner]))
      winner = i;
  }
  if (task.indexing.as_torch && values[winner] != values[winner]) return task.pool_one<T>(out);
  const int64_t pixel = static_cast<int64_t>(places[winner]) + winner;
  const int64_t offset = task.output.offset(out);
  task.output.array.as<T>()[offset] = data[pixel];
  task.indices[offset] = task.indexing.index(input, out.image, out.channel, corner + pixel);
}

// The windows of one row of a plane, each on its own.
template <class T>
void pool_sparse_row(const MaxPoolWithIndices& task, Voxel out) {
  const auto has_taps = [&](int axis, int64_t window) {
    const Taps taps = task.window.axis[axis].taps(window, task.input.size[axis]);
    return taps.begin < taps.end;
  };
  for (; out.x < task.output.size[2]; ++out.x) {
    if constexpr (!std::is_integral_v<T>) {
      const Taps xs = task.window.axis[2].taps(out.x, task.input.size[2]);
      if (xs.step == 1 && xs.end - xs.begin >= kLanes<Vec<AccType<T>>> && has_taps(0, out.z) &&
          has_taps(1, out.y)) {
        search_along_rows<T>(task, out, xs);
        continue;
      }
    }
    task.pool_one<T>(out);
  }
}

// Both values and argmax offsets are kept in floating-point lanes, which must hold them exactly.
bool suits_vectors(const MaxPoolWithIndices& task) {
  const auto& [deep, down, across] = task.window.axis;
  const double largest_offset =
      (1.0 * (deep.extent() - 1) * task.input.size[1] + down.extent()) * task.input.size[2] +
      across.extent();
  const DType dtype = task.input.array.dtype;
  return largest_offset < (1 << 24) && !(dtype.integral() && dtype.bytes == 8) &&
         task.input.pixel_stride <= INT32_MAX &&
         has_modest_padding(task.input, task.window, task.output);
}

template <class Acc>
void pool_rows(const MaxPoolWithIndices& task) {
  const int64_t length = task.output.size[2] * task.input.pixel_stride;
  const bool vectors = suits_vectors(task);
  const WindowAxis& across = task.window.axis[2];
  // A line has a part for each remainder of the stride, and each part must repay a copy.
  const bool sparse =
      task.input.pixel_stride == 1 && length < 2 * min_of(across.stride, across.extent());
  const auto pool_row = [&](int64_t row, RowArgmax<Acc>& search) {
    const int64_t first = row * length;
    if (vectors && !sparse && search.pool(task, task.output.voxel(first))) return;
    with_type(Numbers{}, task.input.array.dtype, [&]<class T>(T) {
      if (vectors && sparse) return pool_sparse_row<T>(task, task.output.voxel(first));
      for (int64_t i = first; i < first + length; ++i) task.pool_one<T>(task.output.voxel(i));
    });
  };
  const int64_t rows = task.output.numel() / length;
  parallel_for<RowArgmax<Acc>>(rows, 10.0 * length + 0.5 * task.input.numel() / rows, pool_row);
}

}  // namespace

template <>
void MaxPoolWithIndices::run<kTarget>(Context&) const {
  const DType dtype = input.array.dtype;
  if (dtype.bytes <= 2 || dtype == kDType<float>) {
    pool_rows<float>(*this);
  } else {
    pool_rows<double>(*this);
  }
}

}  // namespace detops
