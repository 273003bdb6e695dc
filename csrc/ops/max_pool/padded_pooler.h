// Any window in either layout: a patch's rows are copied with their padding, and then pooled down
// the columns and along the rows.
#pragma once

#include "ops/max_pool/patch.h"
#include "ops/max_pool/sliding_max.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc>
class PaddedPooler {
 public:
  // Writes the patch's rows of `width` pixels without gaps.
  void pool(const Volume& input, const Window& window, const Patch& patch, int64_t width,
            Acc lowest, Acc* result) {
    const auto& [deep, down, across] = window.axis;
    const int64_t lanes = patch.lanes, row_length = input.size[2] * lanes;
    const Acc* band = read_band(input, window, patch, lowest);
    sliding_.meets_nan = has_nan(band, down.span(patch.rows) * row_length);

    const int64_t margin = across.pad * lanes;
    const int64_t pitch = max_of(across.span(width) * lanes, margin + row_length);
    Acc* lines = padded_lines(patch.rows, pitch, margin, row_length, lowest);
    sliding_.apply(band, down.dilation * row_length, down.kernel,
                   {patch.rows, row_length, down.stride * row_length, pitch}, lines + margin);
    pool_across(lines, pitch, across, patch, width, result);
  }

 private:
  // The input rows under the patch, with padding, and with the depth axis already pooled.
  const Acc* read_band(const Volume& input, const Window& window, const Patch& patch, Acc lowest) {
    const int64_t top = window.axis[1].start(patch.y), rows = window.axis[1].span(patch.rows);
    const Taps zs = window.axis[0].taps(patch.z, input.size[0]);
    const int64_t first = clamp<int64_t>(-top, 0, rows);
    const int64_t end = zs.begin < zs.end ? clamp(input.size[1] - top, first, rows) : first;
    const auto slice = [&](int64_t z) { return patch.strip(input, z, top + first, end - first); };
    if (end - first == rows && zs.begin + zs.step >= zs.end) return packed(slice(zs.begin), band_);

    const int64_t row_length = input.size[2] * patch.lanes, length = (end - first) * row_length;
    Acc* band = band_.reserve(rows * row_length);
    Acc* pixels = band + first * row_length;
    std::fill(band, pixels, lowest);
    std::fill(pixels + length, band + rows * row_length, lowest);
    if (length == 0) return band;
    interleave(slice(zs.begin), pixels, patch.lanes);
    for (int64_t z = zs.begin + zs.step; z < zs.end; z += zs.step) {
      Acc* next = slice_.reserve(length);
      interleave(slice(z), next, patch.lanes);
      vectorize<Acc>(length, [&]<class Pack>(Pack, int64_t i) {
        store(pixels + i, Order<Pack>::max(load<Pack>(pixels + i), load<Pack>(next + i)));
      });
    }
    return band;
  }

  // The padding survives from one patch to the next, as long as their shapes agree.
  Acc* padded_lines(int64_t rows, int64_t pitch, int64_t margin, int64_t length, Acc lowest) {
    const std::array shape{rows, pitch, margin, length};
    if (shape != lines_shape_) std::fill_n(lines_.reserve(rows * pitch), rows * pitch, lowest);
    lines_shape_ = shape;
    return lines_.data();
  }

  void pool_across(const Acc* lines, int64_t pitch, const WindowAxis& axis, const Patch& patch,
                   int64_t width, Acc* out) {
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
      Acc* __restrict every = every_pixel_.reserve(pixels);
      sliding_.apply(lines, step, axis.kernel, {1, pixels, 0, 0}, every);
      const auto keep = [&](auto stride) {
        for (int64_t x = 0; x < width; ++x) out[x] = every[x * stride];
      };
      if (axis.stride == 2) {
        keep(std::integral_constant<int, 2>{});
      } else {
        keep(axis.stride);
      }
    }
  }

  SlidingMax<Acc> sliding_;
  Buffer<Acc> band_, slice_, lines_, every_pixel_;
  std::array<int64_t, 4> lines_shape_{};
};

}  // namespace DETOPS_ISA
}  // namespace detops
