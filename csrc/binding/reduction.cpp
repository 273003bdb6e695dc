#include "binding/reduction.h"

#include "binding/binding.h"
#include "core/sum.h"

namespace detops {

LossReduction reduction_named(const Checks& check, std::string_view reduction) {
  return check.option<LossReduction>("reduction", reduction,
                                     {{"none", LossReduction::kNone},
                                      {"mean", LossReduction::kMean},
                                      {"sum", LossReduction::kSum}});
}

at::Tensor sum_over(const at::Tensor& values, double divisor, at::ScalarType type) {
  const at::Tensor total = allocate({}, values.options().dtype(type));
  run(values.device(), Sum{.values = array_of(values),
                           .count = values.numel(),
                           .divisor = divisor,
                           .total = array_of(total)});
  return total;
}

}  // namespace detops
