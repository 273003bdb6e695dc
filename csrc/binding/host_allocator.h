#pragma once

#include <c10/core/Allocator.h>

namespace detops {

// torch's CPU allocator, but large blocks use huge pages and are recycled.
c10::Allocator* host_allocator();

struct HostBlock {
  c10::DataPtr memory;
  bool zeroed;
};

// From the same allocator, but new pages are left to whoever first writes them.
HostBlock allocate_untouched(size_t bytes);

// Hands the blocks that wait for reuse back to the system, and returns their bytes.
int64_t release_idle_blocks();

}  // namespace detops
