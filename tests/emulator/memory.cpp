// Replaces binding/memory.cpp: outputs start as NaN, between red zones.
#include "binding/memory.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "emulator.h"

namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kRedZone = 0;  // ASan has its own, which also catch reads
#else
constexpr size_t kRedZone = 512;
#endif
constexpr char kPoison = -1;  // NaN as any float, so an element that nobody wrote shows

std::mutex registry_mutex;
std::map<char*, size_t>& live = *new std::map<char*, size_t>;  // tensors may outlive statics

void release(void* data) {
  const std::lock_guard lock(registry_mutex);
  live.erase(static_cast<char*>(data));
  c10::GetDefaultCPUAllocator()->raw_deallocate(static_cast<char*>(data) - kRedZone);
}

}  // namespace

void emulator::check_red_zones() {
  const std::lock_guard lock(registry_mutex);
  for (const auto& [data, bytes] : live) {
    for (char* zone : {data - kRedZone, data + bytes}) {
      if (std::all_of(zone, zone + kRedZone, [](char byte) { return byte == kPoison; })) continue;
      std::memset(zone, kPoison, kRedZone);
      throw std::runtime_error("emulator: a kernel wrote out of bounds");
    }
  }
}

namespace detops {

at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options,
                    at::MemoryFormat format) {
  const at::Tensor shape = at::empty(sizes, options.device(at::kMeta), format);
  const size_t bytes = shape.nbytes();
  const size_t total = std::max<size_t>(bytes + 2 * kRedZone, 1);
  void* memory = c10::GetDefaultCPUAllocator()->raw_allocate(total);
  char* data = static_cast<char*>(std::memset(memory, kPoison, total)) + kRedZone;
  {
    const std::lock_guard lock(registry_mutex);
    live[data] = bytes;
  }
  return at::from_blob(data, sizes, shape.strides(), release, options);
}

Canvas allocate_canvas(at::IntArrayRef sizes, const at::TensorOptions& options) {
  return {allocate(sizes, options), false};
}

}  // namespace detops
