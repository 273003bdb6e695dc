#pragma once

#include <c10/core/Allocator.h>

namespace detops {

// torch's CPU allocator, but large blocks use huge pages and are recycled.
c10::Allocator* host_allocator();

}  // namespace detops
