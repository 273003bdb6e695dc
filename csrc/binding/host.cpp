// Lends torch's threads, CPU memory and profiler to the kernel library.
#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/library.h>

#include <atomic>
#include <cstdio>
#include <exception>
#include <mutex>

#include "binding/host_allocator.h"
#include "core/host.h"

namespace detops {
namespace {

// Linux flags a process that has forked and not yet called exec.
bool forked_before_loading() {
  constexpr unsigned kForkNoExec = 0x40;
  unsigned flags = 0;
  if (FILE* stat = std::fopen("/proc/self/stat", "r")) {
    if (std::fscanf(stat, "%*[^)]) %*c %*d %*d %*d %*d %*d %u", &flags) != 1) flags = 0;
    std::fclose(stat);
  }
  return flags & kForkNoExec;
}

// A forked child inherits OpenMP's record of its parent's threads but not the threads, and would
// wait for them for ever.
bool forked = forked_before_loading();
[[maybe_unused]] const int watching_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

std::atomic<bool> started_threads = false;

int thread_count() {
  return forked || at::in_parallel_region() ? 1 : at::get_num_threads();
}

// at::parallel_for is a template that runs serially unless its caller is built with OpenMP.
// The C entry point uses whatever torch was built with.
void run_on_threads(int threads, void (*work)(void*, int), void* state) {
  if (threads <= 1) return work(state, 0);
  started_threads.store(true, std::memory_order_relaxed);
  std::exception_ptr failure;
  std::once_flag failed;
  auto guarded = [&](int thread) {
    try {
      work(state, thread);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  // If torch has fewer threads, some numbers never run. Callers steal work, so none is lost.
  const auto enter = [](int64_t thread, int64_t, void* f) {
    (*static_cast<decltype(guarded)*>(f))(static_cast<int>(thread));
  };
  TORCH_CHECK(torch_parallel_for(0, threads, 1, enter, &guarded) == AOTI_TORCH_SUCCESS,
              "detops: torch could not start its threads");
  if (failure) std::rethrow_exception(failure);
}

HostMemory allocate_scratch(int64_t bytes) {
  c10::DataPtr memory = host_allocator()->allocate(bytes);
  TORCH_CHECK(memory.get() == memory.get_context(), "detops: the CPU allocator is not a plain one");
  return memory.move_context();
}

void mark(const char* name) {
  RECORD_USER_SCOPE(name);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  host = {.thread_count = thread_count,
          .run_on_threads = run_on_threads,
          .allocate = allocate_scratch,
          .mark = mark};
  m.def("_started_threads() -> bool", [] { return started_threads.load(); });
}

}  // namespace detops
