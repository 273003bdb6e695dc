// A function with a stack of its own, which can pause.
#pragma once

#include <ucontext.h>

#include <memory>

namespace emulator {

class Fiber {
 public:
  // `entry` must never return.
  explicit Fiber(void (*entry)()) : stack_(new char[kStackBytes]) {
    getcontext(&context_);
    context_.uc_stack = {.ss_sp = stack_.get(), .ss_flags = 0, .ss_size = kStackBytes};
    makecontext(&context_, entry, 0);
  }

#ifdef __SANITIZE_ADDRESS__
  // AddressSanitizer follows only this kind of switch.
  void resume() { swapcontext(&caller_, &context_); }
  void pause() { swapcontext(&context_, &caller_); }
#else
  // swapcontext makes a system call each time, which is ten times the cost of these.
  [[gnu::noinline]] void resume() {
    if (__builtin_setjmp(outside_) != 0) return;
    if (started_) jump(inside_);
    started_ = true;
    setcontext(&context_);
  }

  [[gnu::noinline]] void pause() {
    if (__builtin_setjmp(inside_) == 0) jump(outside_);
  }
#endif

 private:
  static constexpr size_t kStackBytes = 128 << 10;

  [[gnu::noinline]] static void jump(void** to) { __builtin_longjmp(to, 1); }

  void* inside_[5];
  void* outside_[5];
  bool started_ = false;
  std::unique_ptr<char[]> stack_;
  ucontext_t context_, caller_;
};

}  // namespace emulator
