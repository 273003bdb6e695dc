#include <algorithm>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "emulator.h"
#include "fiber.h"

namespace emulator {
namespace {

// A barrier whose result stays readable until the round after next begins.
template <class Result>
struct Barrier {
  unsigned round = 0, arrived = 0;
  Result results[2]{};
};

struct Thread {
  std::unique_ptr<Fiber> fiber;
  bool finished;
  const unsigned* awaited_round;  // runnable once it differs from `round_joined`
  unsigned round_joined;
};

Thread threads[kMaxThreads];
Barrier<int> block_barrier;
Barrier<WarpValues> warp_barriers[kMaxThreads / 32];
const std::function<void()>* current_kernel;
std::exception_ptr failure;

[[noreturn]] void run_kernels_forever() {
  for (Thread& self = threads[threadIdx.x];; self.fiber->pause()) {
    try {
      (*current_kernel)();
    } catch (...) {
      failure = std::current_exception();
    }
    self.finished = true;
  }
}

// The last thread to arrive pauses too, so that the order alone decides who goes on first.
template <class Result>
const Result& arrive_and_wait(Barrier<Result>& barrier, unsigned participants) {
  Thread& self = threads[threadIdx.x];
  self.awaited_round = &barrier.round;
  self.round_joined = barrier.round;
  if (++barrier.arrived == participants) {
    barrier.arrived = 0;
    ++barrier.round;
  }
  self.fiber->pause();
  return barrier.results[self.round_joined % 2];
}

std::vector<unsigned> in_chosen_order(unsigned count) {
  static std::minstd_rand random(1);
  const char* setting = std::getenv("DETOPS_EMULATOR_ORDER");
  const std::string name = setting ? setting : "forward";
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (name == "reverse") {
    std::ranges::reverse(order);
  } else if (name == "random") {
    std::ranges::shuffle(order, random);
  } else if (name != "forward") {
    throw std::invalid_argument("DETOPS_EMULATOR_ORDER must be forward, reverse or random");
  }
  return order;
}

void run_block() {
  block_barrier.arrived = 0;
  for (auto& barrier : warp_barriers) barrier.arrived = 0;
  const std::vector<unsigned> order = in_chosen_order(blockDim.x);
  for (const unsigned i : order) {
    if (!threads[i].fiber) threads[i].fiber = std::make_unique<Fiber>(run_kernels_forever);
    threads[i].finished = false;
    threads[i].awaited_round = nullptr;
  }
  for (unsigned unfinished = blockDim.x; unfinished > 0;) {
    bool progressed = false;
    for (const unsigned i : order) {
      Thread& thread = threads[i];
      const bool waiting = thread.awaited_round && *thread.awaited_round == thread.round_joined;
      if (thread.finished || waiting) continue;
      threadIdx.x = i;
      thread.fiber->resume();
      if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
      unfinished -= thread.finished;
      progressed = true;
    }
    if (!progressed) throw std::runtime_error("emulator: not every thread reached a barrier");
  }
}

}  // namespace

int sync_block(bool vote) {
  int& votes = block_barrier.results[block_barrier.round % 2];
  votes = vote + (block_barrier.arrived > 0 ? votes : 0);
  return arrive_and_wait(block_barrier, blockDim.x);
}

const WarpValues& sync_warp(unsigned mask, int value) {
  if (mask != ~0u) throw std::logic_error("emulator: only whole warps are supported");
  auto& barrier = warp_barriers[threadIdx.x / 32];
  auto& [values, votes] = barrier.results[barrier.round % 2];
  const unsigned lane = threadIdx.x % 32;
  values[lane] = value;
  votes = unsigned{value != 0} << lane | (barrier.arrived > 0 ? votes : 0);
  return arrive_and_wait(barrier, 32);
}

void yield() {
  Thread& self = threads[threadIdx.x];
  self.awaited_round = nullptr;
  self.fiber->pause();
}

void run_grid(unsigned blocks, unsigned block_size, const std::function<void()>& kernel) {
  static std::mutex one_grid_at_a_time;
  const std::lock_guard lock(one_grid_at_a_time);
  current_kernel = &kernel;
  gridDim.x = blocks;
  blockDim.x = block_size;
  try {
    for (const unsigned block : in_chosen_order(blocks)) {
      blockIdx.x = block;
      run_block();
    }
  } catch (...) {
    for (Thread& thread : threads) thread.fiber.reset();  // some are stuck inside the kernel
    throw;
  }
  check_red_zones();
}

}  // namespace emulator
