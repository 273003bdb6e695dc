// Loops over torch's threads. Costs are rough cycle counts, and decide only how work is shared out.
// Here and in the kernels they were tuned on two x86-64 cores, with AVX2 and AVX-512, and not on
// Arm.
#pragma once

#include <atomic>
#include <vector>

#include "core/host.h"
#include "core/scalar.h"
#include "cpu/isa.h"

namespace detops {
inline namespace DETOPS_ISA {

// How many threads are worth waking for work of roughly `cycles`.
inline int threads_for(double cycles) {
  constexpr double kCyclesPerThread = 30'000;
  if (cycles < 2 * kCyclesPerThread) return 1;
  return static_cast<int>(min_of<double>(host.thread_count(), cycles / kCyclesPerThread));
}

// Hands out the jobs [0, count). A thread starts on the share that torch's own operators would give
// it, whose data is likely in its cache, and then helps the others.
class JobQueue {
 public:
  // What one thread takes.
  class Cursor {
   public:
    Cursor(JobQueue& queue, int thread) : queue_(queue), owner_(thread) {}

    // -1 once every job is taken.
    int64_t next();

   private:
    JobQueue& queue_;
    int owner_, shares_done_ = 0;
  };

  // Calls work(cursor, state) once on each of the threads that `cycles` of work are worth.
  static void run(int64_t count, double cycles, void (*work)(Cursor, void*), void* state);

 private:
  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  std::vector<Share> shares_;
};

// Calls body(job, state) for each job in [0, jobs). A thread keeps one default-constructed State
// for its scratch memory.
template <class State, class Body>
void parallel_jobs(int64_t jobs, double cycles, Body body) {
  const auto work = [](JobQueue::Cursor cursor, void* erased) {
    State state{};
    for (int64_t job; (job = cursor.next()) >= 0;) (*static_cast<Body*>(erased))(job, state);
  };
  JobQueue::run(jobs, cycles, work, &body);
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
    const int64_t end = min_of(count, (run + 1) * length);
    for (int64_t i = run * length; i < end; ++i) body(i, state);
  });
}

void parallel_zero(void* data, int64_t bytes);

}  // namespace DETOPS_ISA
}  // namespace detops
