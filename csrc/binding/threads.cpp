// Note [Forks]
// A forked child inherits OpenMP's record of its parent's threads, but not the threads, and would
// wait for them for ever. So Python stops them before a fork, and each process starts its own when
// it next needs them. A fork that we did not see coming, such as one before detops was imported,
// leaves OpenMP in doubt. There the kernels run on a plain pool of threads instead.
#include "binding/threads.h"

#include <ATen/Parallel.h>
#include <c10/core/thread_pool.h>
#include <dlfcn.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <cstdio>
#include <exception>
#include <fstream>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/macros.h"

namespace detops {
namespace {

// Linux flags a process that has forked and not yet called exec.
bool forked_before_loading() {
  constexpr unsigned kForkNoExec = 0x40;
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  // The fields follow the process's name, which is in parentheses and may hold some too.
  const char* fields = stat.c_str() + (stat.rfind(')') + 1);
  unsigned flags = 0;
  std::sscanf(fields, " %*c %*d %*d %*d %*d %*d %u", &flags);
  return flags & kForkNoExec;
}

bool openmp_in_doubt = forked_before_loading();
thread_local bool openmp_stopped = false;  // for the fork that this thread is about to make

// A pool is never destroyed: another thread may be using it, or a fork may have taken its threads.
std::atomic<c10::ThreadPool*> plain_pool = nullptr;
thread_local bool in_plain_pool = false;

void after_fork_in_parent() {
  openmp_stopped = false;
}

void after_fork_in_child() {
  openmp_in_doubt = !std::exchange(openmp_stopped, false);
  plain_pool = nullptr;
}

[[maybe_unused]] const int watching_forks =
    pthread_atfork(nullptr, after_fork_in_parent, after_fork_in_child);

void run_on_plain_pool(int threads, const std::function<void(int)>& work) {
  c10::ThreadPool* pool = plain_pool;
  if (pool == nullptr || static_cast<int>(pool->size()) < threads - 1) {
    plain_pool = pool = new c10::ThreadPool(at::get_num_threads() - 1, /*numa_node_id=*/-1,
                                            [] { in_plain_pool = true; });
  }
  // Several callers may share the pool, so each waits for its own tasks.
  std::vector<std::future<void>> others;
  for (int thread = 1; thread < threads; ++thread) {
    const auto task = std::make_shared<std::packaged_task<void(int)>>(std::cref(work));
    others.push_back(task->get_future());
    pool->run([task, thread] { (*task)(thread); });
  }
  in_plain_pool = true;
  work(0);
  in_plain_pool = false;
  for (const auto& other : others) other.wait();
}

// at::parallel_for is a template that runs serially unless its caller is built with OpenMP.
// The C entry point uses whatever torch was built with.
template <class Work>
void run_on_torch_threads(int threads, Work& work) {
  // If torch has fewer threads than asked for, some thread numbers never run. No job is lost,
  // because the threads that do run take over the others' shares.
  const auto enter = [](int64_t thread, int64_t, void* erased) {
    (*static_cast<Work*>(erased))(static_cast<int>(thread));
  };
  TORCH_CHECK(torch_parallel_for(0, threads, 1, enter, &work) == AOTI_TORCH_SUCCESS,
              "detops: torch could not start its threads");
}

}  // namespace

int thread_count() {
  return in_plain_pool || at::in_parallel_region() ? 1 : at::get_num_threads();
}

void run_on_threads(int threads, void (*work)(void*, int), void* state) {
  if (threads <= 1) return work(state, 0);
  std::exception_ptr failure;
  std::once_flag failed;
  auto guarded = [&](int thread) {
    try {
      work(state, thread);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  if (openmp_in_doubt) {
    run_on_plain_pool(threads, guarded);
  } else {
    run_on_torch_threads(threads, guarded);
  }
  if (failure) std::rethrow_exception(failure);
}

// These two are for Python's fork hooks, through ctypes.

extern "C" DETOPS_EXPORT void detops_stop_openmp() {
  constexpr int kSoftPause = 1;
  const auto pause = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  openmp_stopped = !openmp_in_doubt && pause != nullptr && pause(kSoftPause) == 0;
}

extern "C" DETOPS_EXPORT bool detops_openmp_in_doubt() {
  return openmp_in_doubt;
}

}  // namespace detops
