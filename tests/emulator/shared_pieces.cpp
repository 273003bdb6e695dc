// Lets the tests call the building blocks of csrc/cuda on their own.
#include <torch/library.h>

#include "binding/context.h"
#include "binding/memory.h"
#include "cuda/indexing.cuh"
#include "cuda/scatter.cuh"

namespace detops {
namespace {

at::Tensor scatter(const at::Tensor& elements, const at::Tensor& terms, int64_t size,
                   bool deterministic) {
  const at::Tensor sums = allocate({size}, at::kFloat).zero_();
  const auto source = [to = elements.data_ptr<int64_t>(), term = terms.data_ptr<float>()](
                          int64_t i, const auto& add) { add(to[i], term[i]); };
  DeviceContext context(at::kCPU);
  cuda::Scatter<float>{sums.data_ptr<float>(), size, terms.numel(), deterministic}.add(
      terms.numel(), source, context);
  return sums;
}

int64_t divide(int64_t number, int64_t divisor) {
  return cuda::Divisor<int>(divisor).divide(static_cast<int>(number));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops_emulator, m) {
  m.def("scatter", scatter);
  m.def("divide", divide);
}

}  // namespace detops
