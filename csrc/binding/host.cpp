// Lends torch's threads, CPU memory and profiler to the kernel library.
#include <ATen/record_function.h>

#include "binding/host_allocator.h"
#include "binding/threads.h"
#include "core/host.h"

namespace detops {
namespace {

HostMemory allocate_scratch(int64_t bytes) {
  c10::DataPtr memory = host_allocator()->allocate(bytes);
  TORCH_CHECK(memory.get() == memory.get_context(), "detops: the CPU allocator is not a plain one");
  return memory.move_context();
}

void mark(const char* name) {
  RECORD_USER_SCOPE(name);
}

[[maybe_unused]] const bool lent = [] {
  host = {.thread_count = thread_count,
          .run_on_threads = run_on_threads,
          .allocate = allocate_scratch,
          .mark = mark};
  return true;
}();

}  // namespace

}  // namespace detops
