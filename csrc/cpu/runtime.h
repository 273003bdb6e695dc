// Threads and scratch memory for CPU kernels. The binding supplies both from torch.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "core/portable.h"
#include "cpu/isa.h"

namespace detops {
namespace host {

int thread_count();

// Calls work(state) on up to `threads` threads at once, and rethrows the first exception.
void run_on_threads(int threads, void (*work)(void*), void* state);

using Memory = std::unique_ptr<void, void (*)(void*)>;

// Aligned to a cache line.
Memory allocate(int64_t bytes);

}  // namespace host

inline namespace DETOPS_ISA {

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

// Calls body(job, state) for each job in [0, jobs). A thread takes the next job when it is free,
// and keeps one default-constructed State for its scratch memory.
template <class State, class Body>
void parallel_jobs(int64_t jobs, double cycles, Body body) {
  std::atomic<int64_t> next{0};
  auto work = [&] {
    State state{};
    for (int64_t job; (job = next.fetch_add(1, std::memory_order_relaxed)) < jobs;) {
      body(job, state);
    }
  };
  host::run_on_threads(
      static_cast<int>(lesser<int64_t>(jobs, threads_for(cycles))),
      [](void* erased) { (*static_cast<decltype(work)*>(erased))(); }, &work);
}

struct Stateless {};

// Calls body(i, state) for each i in [0, count), handing out runs of neighbours.
template <class State = Stateless, class Body>
void parallel_for(int64_t count, double cycles_each, Body body) {
  constexpr int kRunsPerThread = 4;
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
