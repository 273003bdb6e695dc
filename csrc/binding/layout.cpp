#include "binding/layout.h"

#include "binding/binding.h"
#include "core/change_layout.h"

namespace detops {

at::Tensor in_format(const at::Tensor& maps, at::ScalarType type, at::MemoryFormat format) {
  const at::Tensor source = maps.to(type);
  const bool is_planar = source.is_contiguous();
  const bool is_last = source.is_contiguous(at::MemoryFormat::ChannelsLast);
  // A tensor with an axis of size 1 can count as contiguous in both formats. It is copied anyway,
  // since its strides may suggest the wrong format to the next operator.
  if (source.is_contiguous(format) && is_planar != is_last) return source;
  const at::Tensor target = allocate(maps.sizes(), source.options(), format);
  if (!source.is_cpu() || is_planar == is_last) return target.copy_(source);
  run<false>(source.device(), ChangeLayout{maps_of(source), maps_of(target)});
  return target;
}

}  // namespace detops
