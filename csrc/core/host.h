// What CPU kernels need from torch. The binding fills this table when it is loaded, so the kernel
// library links to no part of torch and serves every version.
#pragma once

#include <cstdint>
#include <memory>

#include "core/macros.h"

namespace detops {

using HostMemory = std::unique_ptr<void, void (*)(void*)>;

struct Host {
  int (*thread_count)();

  // Calls work(state, thread) on up to `threads` threads at once, and rethrows the first exception.
  void (*run_on_threads)(int threads, void (*work)(void*, int), void* state);

  // Aligned to a cache line.
  HostMemory (*allocate)(int64_t bytes);

  // Leaves an event in torch's profiler, to show which route a call took.
  void (*mark)(const char* name);
};

DETOPS_EXPORT extern Host host;

}  // namespace detops
