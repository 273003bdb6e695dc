// Max pooling without indices: a pass down the columns, then a pass along the rows, over bands of
// rows that stay in cache. A pixel is `lanes` adjacent channels, so both layouts share the passes.
#include "cpu/interleave.h"
#include "ops/max_pool/max_pool.h"
#include "ops/max_pool/sliding_max.h"

namespace detops {
namespace {

constexpr int64_t kBandBytes = 24 << 10;

// Some rows of the output, in one slice of one image.
struct Patch {
  int64_t image, channel;
  int lanes;
  int64_t z, y, rows;
};

template <class L>
class BandPooler {
 public:
  void pool(const Volume& input, const Window& window, const Volume& output, const Patch& patch,
            L lowest) {
    const auto& [deep, down, across] = window.axis;
    const int64_t lanes = patch.lanes, row_length = input.size[2] * lanes;
    const L* band = read_band(input, window, patch, lowest);
    sliding_.meets_nan = has_nan(band, down.span(patch.rows) * row_length);

    const int64_t margin = across.pad * lanes;
    const int64_t pitch = greater(across.span(output.size[2]) * lanes, margin + row_length);
    L* lines = padded_lines(patch.rows, pitch, margin, row_length, lowest);
    sliding_.apply(band, down.dilation * row_length, down.kernel,
                   {patch.rows, row_length, down.stride * row_length, pitch}, lines + margin);

    const int64_t out_length = output.size[2] * lanes;
    const Strip out = strip(output, patch, patch.z, patch.y, patch.rows);
    L* result = is_packed(out) ? out.first.as<L>() : result_.reserve(patch.rows * out_length);
    pool_across(lines, pitch, across, patch, output.size[2], result);
    if (!is_packed(out)) deinterleave(result, patch.lanes, out);
  }

 private:
  static Strip strip(const Volume& volume, const Patch& patch, int64_t z, int64_t y, int64_t rows) {
    const int64_t offset = volume.offset(patch.image, patch.channel, volume.pixel(z, y, 0));
    const Array first{volume.array.as<char>() + offset * volume.array.dtype.bytes,
                      volume.array.dtype};
    return {first,       rows * volume.size[2], volume.pixel_stride,
            patch.lanes, volume.channel_stride, 0};
  }

  static bool is_packed(const Strip& strip) {
    return strip.first.dtype == kDType<L> && strip.pixel_stride == strip.channels;
  }

  // The input rows under the patch, with padding, and with the depth axis already pooled.
  const L* read_band(const Volume& input, const Window& window, const Patch& patch, L lowest) {
    const int64_t top = window.axis[1].start(patch.y), rows = window.axis[1].span(patch.rows);
    const Taps zs = window.axis[0].taps(patch.z, input.size[0]);
    const int64_t first = clamp<int64_t>(-top, 0, rows);
    const int64_t end = zs.begin < zs.end ? clamp(input.size[1] - top, first, rows) : first;
    const auto slice = [&](int64_t z) { return strip(input, patch, z, top + first, end - first); };
    if (end - first == rows && zs.begin + zs.step >= zs.end && is_packed(slice(zs.begin))) {
      return slice(zs.begin).first.template as<L>();
    }

    const int64_t row_length = input.size[2] * patch.lanes, length = (end - first) * row_length;
    L* band = band_.reserve(rows * row_length);
    L* pixels = band + first * row_length;
    std::fill(band, pixels, lowest);
    std::fill(pixels + length, band + rows * row_length, lowest);
    if (length == 0) return band;
    interleave(slice(zs.begin), pixels, patch.lanes);
    for (int64_t z = zs.begin + zs.step; z < zs.end; z += zs.step) {
      L* next = result_.reserve(length);
      interleave(slice(z), next, patch.lanes);
      vectorize<L>(length, [&]<class Pack>(Pack, int64_t i) {
        store(pixels + i, Order<Pack>::max(load<Pack>(pixels + i), load<Pack>(next + i)));
      });
    }
    return band;
  }

  // The padding survives from one patch to the next, as long as their shapes agree.
  L* padded_lines(int64_t rows, int64_t pitch, int64_t margin, int64_t length, L lowest) {
    const std::array shape{rows, pitch, margin, length};
    if (shape != lines_shape_) std::fill_n(lines_.reserve(rows * pitch), rows * pitch, lowest);
    lines_shape_ = shape;
    return lines_.data();
  }

  void pool_across(const L* lines, int64_t pitch, const WindowAxis& axis, const Patch& patch,
                   int64_t width, L* out) {
    const int64_t lanes = patch.lanes, step = axis.dilation * lanes, length = width * lanes;
    if (axis.stride == 1) {
      return sliding_.apply(lines, step, axis.kernel, {patch.rows, length, pitch, length}, out);
    }
    for (int64_t row = 0; row < patch.rows; ++row, lines += pitch, out += length) {
      if (lanes > 1) {
        sliding_.apply(lines, step, axis.kernel, {width, lanes, axis.stride * lanes, lanes}, out);
        continue;
      }
      // Vectors cannot stride, so pool at every pixel and keep some.
      const int64_t pixels = (width - 1) * axis.stride + 1;
      L* __restrict every = every_pixel_.reserve(pixels);
      sliding_.apply(lines, step, axis.kernel, {1, pixels, 0, 0}, every);
      const auto keep = [&](auto stride) {
        for (int64_t x = 0; x < width; ++x) out[x] = every[x * stride];
      };
      axis.stride == 2 ? keep(std::integral_constant<int, 2>{}) : keep(axis.stride);
    }
  }

  SlidingMax<L> sliding_;
  Buffer<L> band_, lines_, every_pixel_, result_;
  std::array<int64_t, 4> lines_shape_{};
};

template <class L>
void pool_in_bands(const MaxPool& task, L lowest) {
  const Volume &input = task.input, &output = task.outputs[0];
  const WindowAxis& down = task.windows[task.count - 1].axis[1];
  // A band repeats the rows that it shares with the next, so tall windows want tall, narrow bands.
  const int64_t shared_rows = greater<int64_t>(down.extent() - down.stride, 0);
  const int64_t widest = shared_rows > 1 ? kLanes<Block<L>> : 1024;
  const int64_t lanes = input.channels_innermost() ? lesser(input.channels, widest) : 1;
  const int64_t row_bytes = down.stride * input.size[2] * lanes * sizeof(L);
  const int64_t wanted = greater(kBandBytes / row_bytes, 4 * (shared_rows - 1));
  const int64_t rows = clamp<int64_t>(wanted, 1, output.size[1]);
  const int64_t bands = ceil_div(output.size[1], rows), groups = ceil_div(input.channels, lanes);

  const int64_t patches = input.batch * groups * output.size[0] * bands;
  const double cycles = 0.5 * task.count * rows * row_bytes + 100;
  parallel_for<BandPooler<L>>(patches, cycles, [&](int64_t index, BandPooler<L>& pooler) {
    const int64_t y = rows * take_digit(index, bands), z = take_digit(index, output.size[0]);
    const int64_t channel = lanes * take_digit(index, groups);
    const Patch patch{index, channel, static_cast<int>(lesser(lanes, input.channels - channel)),
                      z,     y,       lesser(rows, output.size[1] - y)};
    for (int i = 0; i < task.count; ++i) {
      pooler.pool(input, task.windows[i], task.outputs[i], patch, lowest);
    }
  });
}

template <class T>
void pool_by_definition(const Volume& input, const Window& window, const Volume& output) {
  const MaxPoolWithIndices task{input, window, {}, output, nullptr};
  parallel_for(output.numel(), 100,
               [&](int64_t i, Stateless) { task.pool_one<T>(output.voxel(i)); });
}

bool suits_bands(const MaxPool& task) {
  for (int i = 0; i < task.count; ++i) {
    if (!has_modest_padding(task.input, task.windows[i], task.outputs[i])) return false;
  }
  return true;
}

}  // namespace

template <>
void MaxPool::run<kTarget>(Context&) const {
  with_type(Numbers{}, input.array.dtype, [&]<class T>(T) {
    if (std::is_same_v<T, uint64_t> || !suits_bands(*this)) {
      for (int i = 0; i < count; ++i) pool_by_definition<T>(input, windows[i], outputs[i]);
    } else if constexpr (!std::is_integral_v<T>) {
      pool_in_bands(*this, kLowest<Sum<T>>);
    } else {
      pool_in_bands<std::conditional_t<sizeof(T) <= 2, float, int64_t>>(*this, kLowest<T>);
    }
  });
}

}  // namespace detops
