// torch's threads and CPU memory, for the kernels and for their outputs.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/stable/c/shim.h>

#include <exception>
#include <mutex>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "binding/device.h"
#include "cpu/runtime.h"

namespace detops {
namespace {

constexpr uintptr_t kHugePage = 2 << 20;

struct HugePages {
  char* first = nullptr;
  int64_t count = 0;
};

// Faulting in fresh memory 4 KB at a time costs more than the arithmetic that fills it.
HugePages request_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const uintptr_t begin = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t first = ceil_div(begin, kHugePage), last = (begin + bytes) / kHugePage;
  char* start = reinterpret_cast<char*>(first * kHugePage);
  if (first < last && madvise(start, (last - first) * kHugePage, MADV_HUGEPAGE) == 0) {
    return {start, static_cast<int64_t>(last - first)};
  }
#endif
  return {};
}

}  // namespace

at::Tensor empty_with_huge_pages(at::IntArrayRef sizes, const at::TensorOptions& options,
                                 at::MemoryFormat format) {
  at::Tensor tensor = at::empty(sizes, options, format);
  if (tensor.is_cpu() && tensor.nbytes() >= 2 * kHugePage) {
    // Threads that meet on an untouched page would each clear it, so share the faults out first.
    const HugePages pages = request_huge_pages(tensor.data_ptr(), tensor.nbytes());
    parallel_for(pages.count, kHugePage / 16.0,
                 [&](int64_t page, Stateless) { pages.first[page * kHugePage] = 0; });
  }
  return tensor;
}

int host::thread_count() {
  return at::in_parallel_region() ? 1 : at::get_num_threads();
}

// at::parallel_for is a template that runs serially unless its caller is built with OpenMP.
// The C entry point uses whatever torch was built with.
void host::run_on_threads(int threads, void (*work)(void*), void* state) {
  if (threads <= 1) return work(state);
  std::exception_ptr failure;
  std::once_flag failed;
  auto guarded = [&] {
    try {
      work(state);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  const auto enter = [](int64_t, int64_t, void* f) { (*static_cast<decltype(guarded)*>(f))(); };
  TORCH_CHECK(torch_parallel_for(0, threads, 1, enter, &guarded) == AOTI_TORCH_SUCCESS,
              "detops: torch could not start its threads");
  if (failure) std::rethrow_exception(failure);
}

void* host::allocate(int64_t bytes) {
  void* memory = c10::GetDefaultCPUAllocator()->raw_allocate(bytes);
  request_huge_pages(memory, bytes);
  return memory;
}

void host::release(void* memory) {
  c10::GetDefaultCPUAllocator()->raw_deallocate(memory);
}

}  // namespace detops
