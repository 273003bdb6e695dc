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
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/host.h"
#include "core/scalar.h"

namespace detops {
namespace {

constexpr size_t kHugePage = 2 << 20, kMinBytes = 2 * kHugePage;

// Huge pages, behind one small page that describes them.
struct Mapping {
  struct Header {
    size_t bytes;
    bool reused;  // if not, the block still holds the system's zeros
    bool spared;  // whether may_displace has seen this block since its last use
  };

  char* data;

  static size_t small_page() { return static_cast<size_t>(getpagesize()); }
  Header& header() const { return *reinterpret_cast<Header*>(data - small_page()); }
  size_t bytes() const { return header().bytes; }

  // Its data is null if the system refuses.
  static Mapping create(size_t wanted) {
    // Rounding up to whole huge pages may add at most an eighth. Otherwise the block ends in small
    // pages.
    const size_t bytes =
        min_of(round_up(wanted, kHugePage), round_up(wanted + wanted / 8, small_page()));
    void* memory = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return {nullptr};
    char* start = static_cast<char*>(memory);
    const size_t lead = kHugePage - reinterpret_cast<uintptr_t>(start) % kHugePage;
    munmap(start, lead - small_page());
    munmap(start + lead + bytes, kHugePage - lead);
    const Mapping mapping{start + lead};
    mapping.header() = {bytes, false, false};
    madvise(mapping.data, bytes, MADV_HUGEPAGE);
    return mapping;
  }

  // Threads that meet on an untouched page would each clear it, so they take whole pages in turn.
  void fault_in() const {
    struct Pages {
      char* data;
      size_t count;
      std::atomic<size_t> next = 0;
    } pages{data, bytes() / kHugePage};
    const auto touch = [](void* state, int) {
      auto& [first, count, next] = *static_cast<Pages*>(state);
      for (size_t page; (page = next++) < count;) first[page * kHugePage] = 0;
    };
    host.run_on_threads(static_cast<int>(min_of<size_t>(host.thread_count(), pages.count)), touch,
                        &pages);
  }

  void destroy() const { munmap(data - small_page(), small_page() + bytes()); }
};

std::optional<size_t> capacity_from_environment() {
  const char* setting = std::getenv("DETOPS_RECYCLE_MB");
  const std::string_view text = setting ? setting : "";
  if (text.empty()) return std::nullopt;
  size_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error == std::errc() && end == text.data() + text.size()) {
    return min_of(megabytes, SIZE_MAX >> 20) << 20;
  }
  TORCH_WARN("detops ignores DETOPS_RECYCLE_MB=", text,
             ": expected a whole number of megabytes, such as 1024, or 0 to keep nothing");
  return std::nullopt;
}

// Idle blocks count against `ulimit -v` and `-d`, and other allocators cannot ask for them back.
size_t default_capacity() {
  size_t capacity = 512 << 20;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit;
    if (getrlimit(resource, &limit) == 0) capacity = min_of<size_t>(capacity, limit.rlim_cur / 64);
  }
  return capacity;
}

class Recycler final : public c10::Allocator {
 public:
  // Never destroyed, since tensors may outlive statics.
  static Recycler& instance() {
    static Recycler& recycler = *new Recycler;
    return recycler;
  }

  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr memory = allocate_untouched(bytes);
    if (is_new(memory)) Mapping{static_cast<char*>(memory.get())}.fault_in();
    return memory;
  }

  c10::DataPtr allocate_untouched(size_t bytes) {
    if (bytes < kMinBytes) return allocate_small(bytes);
    char* data = take(bytes);
    if (!data) data = Mapping::create(bytes).data;
    if (!data && release_idle() > 0) data = Mapping::create(bytes).data;
    TORCH_CHECK_WITH(OutOfMemoryError, data, "detops: can't allocate memory: ", bytes, " bytes");
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, release, at::kCPU};
  }

  static bool is_new(const c10::DataPtr& memory) {
    return memory.get_deleter() == release &&
           !Mapping{static_cast<char*>(memory.get())}.header().reused;
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  size_t release_idle() {
    const std::lock_guard lock(mutex_);
    return trim_to(0);
  }

 private:
  // A forked child must not inherit the lock from a thread that it lacks.
  Recycler() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  c10::DataPtr allocate_small(size_t bytes) {
    try {
      return c10::GetCPUAllocator()->allocate(bytes);
    } catch (const c10::Error&) {
      if (release_idle() == 0) throw;
    }
    return c10::GetCPUAllocator()->allocate(bytes);
  }

  static void release(void* data) {
    c10::profiledCPUMemoryReporter().Delete(data);
    const Mapping mapping{static_cast<char*>(data)};
    if (!instance().keep(mapping)) mapping.destroy();
  }

  // The most recent block that fits with little waste.
  char* take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (size_t i = idle_.size(); i-- > 0;) {
      const Mapping mapping = idle_[i];
      if (mapping.bytes() < bytes || mapping.bytes() > bytes + bytes / 4) continue;
      idle_.erase(idle_.begin() + i);
      idle_bytes_ -= mapping.bytes();
      mapping.header() = {mapping.bytes(), true, false};
      return mapping.data;
    }
    return nullptr;
  }

  bool keep(Mapping mapping) {
    const size_t capacity = chosen_capacity_ ? *chosen_capacity_ : default_capacity();
    if (mapping.bytes() > capacity || madvise(mapping.data, mapping.bytes(), MADV_FREE) != 0) {
      return false;
    }
    const std::lock_guard lock(mutex_);
    if (mapping.bytes() > capacity / 2 && !may_displace(capacity - mapping.bytes())) {
      return false;
    }
    idle_.push_back(mapping);
    idle_bytes_ += mapping.bytes();
    trim_to(capacity);
    return true;
  }

  // Whether a large block may be kept, which would leave `room` bytes for the others. One such
  // block, like a detector's masks, could evict all those that the next image needs. So it may
  // evict only blocks that were already idle when the previous large block was freed.
  bool may_displace(size_t room) {
    size_t recent = 0;
    for (const Mapping& idle : idle_) {
      if (!std::exchange(idle.header().spared, true)) recent += idle.bytes();
    }
    return recent <= room;
  }

  // Returns the bytes that it released. The caller holds the lock.
  size_t trim_to(size_t capacity) {
    const size_t before = idle_bytes_;
    for (; idle_bytes_ > capacity; idle_.erase(idle_.begin())) {
      idle_bytes_ -= idle_.front().bytes();
      idle_.front().destroy();
    }
    return before - idle_bytes_;
  }

  const std::optional<size_t> chosen_capacity_ = capacity_from_environment();
  std::mutex mutex_;
  std::vector<Mapping> idle_;  // the oldest first
  size_t idle_bytes_ = 0;
};

}  // namespace

c10::Allocator* host_allocator() {
  return &Recycler::instance();
}

HostBlock allocate_untouched(size_t bytes) {
  c10::DataPtr memory = Recycler::instance().allocate_untouched(bytes);
  const bool zeroed = Recycler::is_new(memory);
  return {std::move(memory), zeroed};
}

int64_t release_idle_blocks() {
  return static_cast<int64_t>(Recycler::instance().release_idle());
}

}  // namespace detops

#else

c10::Allocator* detops::host_allocator() {
  return c10::GetCPUAllocator();
}

detops::HostBlock detops::allocate_untouched(size_t bytes) {
  return {host_allocator()->allocate(bytes), false};
}

int64_t detops::release_idle_blocks() {
  return 0;
}

#endif
