// The memory of large CPU outputs and scratch.
//
// malloc hands such blocks back to the system when they are freed, so every call would fault in and
// clear fresh pages, which costs more than the arithmetic that fills them. These blocks use huge
// pages, and the last few that were freed serve the next calls. While one waits it is marked
// MADV_FREE, so the system can take its pages back whenever memory is short.
#include "binding/host_allocator.h"

#include <c10/core/CPUAllocator.h>

// ASan could not see into our blocks.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__)
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "cpu/runtime.h"

namespace detops {
namespace {

constexpr size_t kHugePage = 2 << 20, kLeastBytes = 2 * kHugePage;

// Whole huge pages, behind one small page that records their size.
struct Mapping {
  char* data;

  static size_t header() { return static_cast<size_t>(getpagesize()); }
  size_t& bytes() const { return *reinterpret_cast<size_t*>(data - header()); }

  static Mapping create(size_t bytes) {
    void* memory = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TORCH_CHECK_WITH(OutOfMemoryError, memory != MAP_FAILED,
                     "detops: can't allocate memory: ", bytes, " bytes");
    char* start = static_cast<char*>(memory);
    const size_t lead = kHugePage - reinterpret_cast<uintptr_t>(start) % kHugePage;
    munmap(start, lead - header());
    munmap(start + lead + bytes, kHugePage - lead);
    const Mapping mapping{start + lead};
    mapping.bytes() = bytes;
    madvise(mapping.data, bytes, MADV_HUGEPAGE);
    // Threads that meet on an untouched page would each clear it, so share the faults out first.
    parallel_for(bytes / kHugePage, kHugePage / 16.0,
                 [&](int64_t page, Stateless) { mapping.data[page * kHugePage] = 0; });
    return mapping;
  }

  void destroy() const { munmap(data - header(), header() + bytes()); }
};

// It never waits for its lock, which a forked child might inherit locked.
class Recycler final : public c10::Allocator {
 public:
  // Never destroyed, since tensors may outlive statics.
  static Recycler& instance() {
    static Recycler& recycler = *new Recycler;
    return recycler;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes < kLeastBytes) return c10::GetCPUAllocator()->allocate(bytes);
    const size_t rounded = ceil_div(bytes, kHugePage) * kHugePage;
    char* data = take(rounded);
    if (!data) data = Mapping::create(rounded).data;
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, release, at::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static size_t capacity_from_environment() {
    const char* megabytes = std::getenv("DETOPS_RECYCLE_MB");
    return (megabytes ? std::strtoull(megabytes, nullptr, 10) : 512) << 20;
  }

  static void release(void* data) {
    c10::profiledCPUMemoryReporter().Delete(data);
    const Mapping mapping{static_cast<char*>(data)};
    if (!instance().keep(mapping)) mapping.destroy();
  }

  // The most recent block that fits with little waste.
  char* take(size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    for (size_t i = lock ? idle_.size() : 0; i-- > 0;) {
      const Mapping mapping = idle_[i];
      if (mapping.bytes() < bytes || mapping.bytes() > bytes + bytes / 4) continue;
      idle_.erase(idle_.begin() + i);
      idle_bytes_ -= mapping.bytes();
      return mapping.data;
    }
    return nullptr;
  }

  bool keep(Mapping mapping) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || mapping.bytes() > capacity_ ||
        madvise(mapping.data, mapping.bytes(), MADV_FREE) != 0) {
      return false;
    }
    idle_.push_back(mapping);
    for (idle_bytes_ += mapping.bytes(); idle_bytes_ > capacity_; idle_.erase(idle_.begin())) {
      idle_bytes_ -= idle_.front().bytes();
      idle_.front().destroy();
    }
    return true;
  }

  const size_t capacity_ = capacity_from_environment();
  std::mutex mutex_;
  std::vector<Mapping> idle_;  // the oldest first
  size_t idle_bytes_ = 0;
};

}  // namespace

c10::Allocator* host_allocator() {
  return &Recycler::instance();
}

}  // namespace detops

#else

c10::Allocator* detops::host_allocator() {
  return c10::GetCPUAllocator();
}

#endif
