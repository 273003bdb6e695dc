// The product of columns [pixels, groups, depth] with filters [groups, outputs, depth], which is
// [pixels, groups, outputs], and its two gradients.
//
// On the CPU it runs as a 1 x 1 convolution, since torch's library for those is up to twice as fast
// as its BLAS. On CUDA that would round to TF32 by default, which a matrix product does not.
#pragma once

#include <ATen/ops/convolution_backward.h>

#include "binding/binding.h"
#include "binding/our_operator.h"

namespace detops {

class GroupedProduct {
 public:
  explicit GroupedProduct(const at::Tensor& filters)
      : filters_(filters), convolves_(!uses_cuda_kernels(filters.device())) {}

  at::Tensor forward(const at::Tensor& columns) const {
    if (!convolves_) return columns.transpose(0, 1).bmm(filters_.mT()).transpose(0, 1);
    // A convolution packs its weights, so we pass the smaller operand as the weights.
    if (groups() == 1 && columns.size(0) < filters_.size(1)) {
      const GroupedProduct swapped(columns.transpose(0, 1).contiguous());
      return swapped.forward(filters_.transpose(0, 1)).transpose(0, 2);
    }
    // detops::conv2d chooses the faster of our kernels and torch's.
    static const OurOperator convolve("detops::conv2d");
    const MutedTally part_of_this_call;
    const auto image = convolve(as_image(columns), as_kernel(), std::nullopt, kStride, kPadding,
                                kDilation, groups(), std::nullopt, std::nullopt, std::nullopt);
    return from_image(image[0].toTensor());
  }

  at::Tensor grad_columns(const at::Tensor& grad) const {
    if (!convolves_) return grad.transpose(0, 1).bmm(filters_).transpose(0, 1);
    // Only its shape is read.
    const at::Tensor columns = allocate({grad.size(0), groups(), filters_.size(2)}, grad.options());
    return from_image(convolution_backward(grad, columns, /*by_filters=*/false));
  }

  at::Tensor grad_filters(const at::Tensor& grad, const at::Tensor& columns) const {
    if (!convolves_) return grad.permute({1, 2, 0}).bmm(columns.transpose(0, 1));
    return convolution_backward(grad, columns, /*by_filters=*/true).reshape(filters_.sizes());
  }

 private:
  static constexpr std::array<int64_t, 1> kStride{1}, kPadding{0};
  // A dilation has no effect on a 1 x 1 kernel, but keeps torch on oneDNN when it has one thread.
  static constexpr std::array<int64_t, 2> kDilation{1, 2};

  int64_t groups() const { return filters_.size(0); }

  // One column of pixels, in channels_last.
  static at::Tensor as_image(const at::Tensor& rows) {
    return to_nchw(rows.reshape({1, rows.size(0), 1, rows.size(1) * rows.size(2)}));
  }

  at::Tensor from_image(const at::Tensor& image) const {
    return to_nhwc(image).reshape({image.size(2), groups(), image.size(1) / groups()});
  }

  at::Tensor as_kernel() const {
    return to_nchw(filters_.view({groups() * filters_.size(1), 1, 1, filters_.size(2)}));
  }

  at::Tensor convolution_backward(const at::Tensor& grad, const at::Tensor& columns,
                                  bool by_filters) const {
    const std::array wanted{!by_filters, by_filters, false};
    const at::Tensor image = as_image(grad), input = as_image(columns), kernel = as_kernel();
    const MutedTally part_of_this_call;
    // Force our direct route. Even where torch's product is as fast, it would put each tile's
    // result on fresh pages, which fault.
    if (groups() == 1 && is_timed_for_products(cpu_target())) {
      static const OurOperator ours("detops::_conv2d_backward_by_route");
      const auto found = ours(image, input, kernel, kStride, kPadding, kDilation, wanted, "direct");
      if (found[by_filters].isTensor()) return found[by_filters].toTensor();
    }
    const auto found = at::convolution_backward(image, input, kernel, {}, 1, 0, kDilation, false, 0,
                                                groups(), wanted);
    return by_filters ? std::get<1>(found) : std::get<0>(found);
  }

  at::Tensor filters_;
  bool convolves_;
};

}  // namespace detops
