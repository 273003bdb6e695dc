// Threads and scratch memory for CPU kernels. The binding supplies both from torch.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/portable.h"
#include "cpu/isa.h"

namespace detops {
namespace host {

int thread_count();

// Calls work(state, thread) on up to `threads` threads at once, and rethrows the first exception.
void run_on_threads(int threads, void (*work)(void*, int), void* state);

using Memory = std::unique_ptr<void, void (*)(void*)>;

// Aligned to a cache line.
Memory allocate(int64_t bytes);

// Leaves an event in torch's profiler, to show which way a call went.
void mark(const char* name);

}  // namespace host

inline namespace DETOPS_ISA {

// The most that a thread's copy of a map's pixels may take, and the most for its copy of one box's
// bins. Work that would need more is cut up, or done in place.
inline constexpr int64_t kMostPixelBytes = 48 << 20, kMostBinBytes = 12 << 20;

// Uninitialised storage for trivial types.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) { reserve(count); }

  // Growing discards the contents.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      memory_.reset();
      memory_ = host::allocate(count * static_cast<int64_t>(sizeof(T)));
      capacity_ = count;
    }
    return data();
  }

  // Keeps the contents.
  T* grow(int64_t count) {
    if (count > capacity_) {
      Buffer larger(2 * count);
      std::copy_n(data(), capacity_, larger.data());
      *this = std::move(larger);
    }
    return data();
  }

  T* data() const { return static_cast<T*>(memory_.get()); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  host::Memory memory_{nullptr, nullptr};
  int64_t capacity_ = 0;
};

// How many threads are worth waking for work of roughly `cycles`.
inline int threads_for(double cycles) {
  constexpr double kCyclesPerThread = 30'000;
  if (cycles < 2 * kCyclesPerThread) return 1;
  return static_cast<int>(lesser<double>(host::thread_count(), cycles / kCyclesPerThread));
}

// Calls body(job, state) for each job in [0, jobs). A thread keeps one default-constructed State
// for its scratch memory. It starts on the share that torch's own operators would give it, whose
// data is likely in its cache, and then helps the others.
template <class State, class Body>
void parallel_jobs(int64_t jobs, double cycles, Body body) {
  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> taken{0};
  };
  const int threads = static_cast<int>(clamp<int64_t>(jobs, 1, threads_for(cycles)));
  std::vector<Share> shares(threads);
  auto work = [&](int thread) {
    State state{};
    for (int i = thread; i < thread + threads; ++i) {
      const int owner = i < threads ? i : i - threads;
      const int64_t begin = jobs * owner / threads, end = jobs * (owner + 1) / threads;
      std::atomic<int64_t>& taken = shares[owner].taken;
      // Looking first spares the cache line of a finished share a write from every thread.
      while (begin + taken.load(std::memory_order_relaxed) < end) {
        const int64_t job = begin + taken.fetch_add(1, std::memory_order_relaxed);
        if (job < end) body(job, state);
      }
    }
  };
  host::run_on_threads(
      threads, [](void* erased, int thread) { (*static_cast<decltype(work)*>(erased))(thread); },
      &work);
}

struct Stateless {};

// Calls body(i, state) for each i in [0, count), handing out runs of neighbours.
template <class State = Stateless, class Body>
void parallel_for(int64_t count, double cycles_each, Body body) {
  constexpr int kRunsPerThread = 8;
  if (count == 0) return;
  const double cycles = static_cast<double>(count) * cycles_each;
  const int64_t length = ceil_div(count, threads_for(cycles) * kRunsPerThread);
  parallel_jobs<State>(ceil_div(count, length), cycles, [&](int64_t run, State& state) {
    const int64_t end = lesser(count, (run + 1) * length);
    for (int64_t i = run * length; i < end; ++i) body(i, state);
  });
}

}  // namespace DETOPS_ISA
}  // namespace detops
