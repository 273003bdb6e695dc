// The threads that CPU kernels run on. See Host in core/host.h.
#pragma once

namespace detops {

int thread_count();

void run_on_threads(int threads, void (*work)(void*, int), void* state);

}  // namespace detops
