// A function with a stack of its own, which can pause.
#pragma once

#include <ucontext.h>

#include <memory>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace emulator {

class Fiber {
 public:
  // `entry` must never return.
  explicit Fiber(void (*entry)()) : stack_(new char[kStackBytes]) {
    getcontext(&context_);
    context_.uc_stack = {.ss_sp = stack_.get(), .ss_flags = 0, .ss_size = kStackBytes};
    makecontext(&context_, entry, 0);
  }

  // swapcontext makes a system call each time, which is ten times the cost of these. They are not
  // instrumented, since AddressSanitizer would take a jump for the end of the frames that pause.
  [[gnu::noinline, gnu::no_sanitize_address]] void resume() {
    if (__builtin_setjmp(outside_) != 0) return;
    announce_switch();
    if (started_) jump(inside_);
    started_ = true;
    setcontext(&context_);
  }

  [[gnu::noinline, gnu::no_sanitize_address]] void pause() {
    if (__builtin_setjmp(inside_) != 0) return;
    announce_switch();
    jump(outside_);
  }

 private:
  static constexpr size_t kStackBytes = 128 << 10;

  [[gnu::noinline, gnu::no_sanitize_address]] static void jump(void** to) {
    __builtin_longjmp(to, 1);
  }

  // AddressSanitizer must know which stack runs, to unwind it for an exception.
  void announce_switch() {
#ifdef __SANITIZE_ADDRESS__
    void* fake_stack;
    __sanitizer_start_switch_fiber(&fake_stack, idle_stack_, idle_bytes_);
    __sanitizer_finish_switch_fiber(fake_stack, &idle_stack_, &idle_bytes_);
#endif
  }

  void* inside_[5];
  void* outside_[5];
  bool started_ = false;
  std::unique_ptr<char[]> stack_;
  const void* idle_stack_ = stack_.get();  // the fiber's, or while that runs, its caller's
  size_t idle_bytes_ = kStackBytes;
  ucontext_t context_;
};

}  // namespace emulator
