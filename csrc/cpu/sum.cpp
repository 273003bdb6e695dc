#include "core/sum.h"

#include "cpu/isa.h"

namespace detops {

template <>
void Sum::run<kTarget>(Context&) const {
  // One thread is enough: each value took far longer to make than to add.
  constexpr int kChains = 16;
  double chains[kChains] = {}, sum = 0;
  with_type(ComputeTypes{}, values.dtype, [&]<class T>(T) {
    const T* from = values.as<T>();
    int64_t i = 0;
    for (; i + kChains <= count; i += kChains) {
      for (int k = 0; k < kChains; ++k) chains[k] += from[i + k];
    }
    for (; i < count; ++i) sum += from[i];
  });
  for (const double chain : chains) sum += chain;
  store_real(total, 0, sum / divisor);
}

}  // namespace detops
