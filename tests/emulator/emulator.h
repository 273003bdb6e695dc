// Runs CUDA kernels on the CPU, for tests: one fiber per thread, one block at a time.
//
// A thread runs until it must wait for others. DETOPS_EMULATOR_ORDER sets the order of threads and
// of blocks (forward, reverse or random), so a result that depends on it reveals a race.
// Streams, memory ordering and speed are out of its sight.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>

namespace emulator {

inline constexpr unsigned kMaxThreads = 1024;

// Our kernels are one-dimensional.
struct dim3 {
  dim3(unsigned x = 1) : x(x) {}

  unsigned x;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

// Tests turn this off to reach the real CPU kernels in the same process.
inline bool takes_cpu_tensors = true;

// A planted fault: a kernel skips its last block if this is in the names of its parameters' types.
inline std::string faulty_kernel;

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// Waits for every thread of the block, and returns how many voted.
int sync_block(bool vote);

struct WarpValues {
  std::array<int, 32> values;
  unsigned votes;  // a bit for each that is not 0
};

// Waits for all 32 lanes, and returns the value that each passed.
const WarpValues& sync_warp(unsigned mask, int value);

// Lets the other threads of the block run.
void yield();

// Throws if anything wrote just outside an output or scratch tensor.
void check_red_zones();

}  // namespace emulator
