// The counts are a hash table in memory that Python supplies and reads; see _switch/tally.py. All
// the processes of one program share that memory, so a worker's counts survive however it ends.
#include "binding/tally.h"

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <utility>

#include "detops/detops.h"

namespace detops {
namespace {

struct TallyRow {
  std::atomic<uint64_t> key;  // the hash of `text`, or 0 while the row is free
  std::atomic<uint64_t> count;
  char text[240];  // the subject, a tab and the reason
};
static_assert(sizeof(TallyRow) == 256 && std::atomic<uint64_t>::is_always_lock_free);

constexpr uint64_t kTallyRows = 1024;
std::atomic<TallyRow*> tally_rows = nullptr;
thread_local bool is_tally_muted = false;

}  // namespace

void tally(std::string_view subject, std::string_view reason) {
  TallyRow* const rows = tally_rows.load(std::memory_order_relaxed);
  if (!rows || is_tally_muted) return;
  const std::hash<std::string_view> hash;
  const uint64_t key = (hash(subject) * 31 + hash(reason)) | 1;
  for (uint64_t probe = 0; probe < kTallyRows; ++probe) {
    TallyRow& row = rows[(key / 2 + probe) % kTallyRows];
    uint64_t found = row.key.load(std::memory_order_relaxed);
    if (found == 0 && row.key.compare_exchange_strong(found, key)) {
      std::snprintf(row.text, sizeof row.text, "%.*s\t%.*s", static_cast<int>(subject.size()),
                    subject.data(), static_cast<int>(reason.size()), reason.data());
      found = key;
    }
    if (found == key) return static_cast<void>(row.count.fetch_add(1, std::memory_order_release));
  }
}

MutedTally::MutedTally() : was_muted_(std::exchange(is_tally_muted, true)) {}

MutedTally::~MutedTally() {
  is_tally_muted = was_muted_;
}

// For Python, through ctypes. Null stops the counting.
extern "C" DETOPS_EXPORT void detops_tally_into(void* rows) {
  tally_rows = static_cast<TallyRow*>(rows);
}

extern "C" DETOPS_EXPORT void detops_tally(const char* subject, const char* reason) {
  tally(subject, reason);
}

// The trial of a GPU calls this, so that its calls are not counted as the program's.
extern "C" DETOPS_EXPORT void detops_mute_tally_on_this_thread() {
  is_tally_muted = true;
}

}  // namespace detops
