#include "cpu/parallel.h"

#include <cstring>

namespace detops {
inline namespace DETOPS_ISA {

int64_t JobQueue::Cursor::next() {
  for (const int threads = static_cast<int>(queue_.shares_.size()); shares_done_ < threads;
       ++shares_done_, owner_ = owner_ + 1 < threads ? owner_ + 1 : 0) {
    Share& share = queue_.shares_[owner_];
    // Loading before the fetch_add keeps every thread from writing to the cache line of a finished
    // share.
    if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
    const int64_t job = share.next.fetch_add(1, std::memory_order_relaxed);
    if (job < share.end) return job;
  }
  return -1;
}

void JobQueue::run(int64_t count, double cycles, void (*work)(Cursor, void*), void* state) {
  const int threads = static_cast<int>(clamp<int64_t>(count, 1, threads_for(cycles)));
  JobQueue queue;
  queue.shares_ = std::vector<Share>(threads);
  for (int i = 0; i < threads; ++i) {
    queue.shares_[i].next.store(count * i / threads, std::memory_order_relaxed);
    queue.shares_[i].end = count * (i + 1) / threads;
  }
  auto start = [&](int thread) { work({queue, thread}, state); };
  host.run_on_threads(
      threads, [](void* erased, int thread) { (*static_cast<decltype(start)*>(erased))(thread); },
      &start);
}

void parallel_zero(void* data, int64_t bytes) {
  constexpr int64_t kRun = 1 << 16;
  parallel_for(ceil_div(bytes, kRun), kRun / 8, [&](int64_t i, Stateless) {
    std::memset(static_cast<char*>(data) + i * kRun, 0, min_of(kRun, bytes - i * kRun));
  });
}

}  // namespace DETOPS_ISA
}  // namespace detops
