// How the binding calls a kernel.
//
// Note [Tasks]
// A task is a plain struct of views and parameters with one member,
//
//   template <Target> void run(Context&) const;
//
// A family's cpu.cpp is compiled once per instruction set and specialises it for that target;
// its cuda.cu specialises it for Target::kCuda. The binding validates, allocates, fills in the
// struct and picks the target.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace detops {

enum class DETOPS_EXPORT Target { kBaseline, kAvx2, kAvx512, kNeon, kCuda };

// In a build with CUDA: what keeps the driver, or any of our kernels on the current device, from
// working. Null if nothing does.
DETOPS_EXPORT const char* cuda_driver_error();
DETOPS_EXPORT const char* cuda_kernel_error();

// What a kernel may ask of torch, on the device of its tensors.
class Context {
 public:
  // The cudaStream_t to launch on.
  virtual void* stream() const = 0;

  // Uninitialised memory that lasts until the task returns, in stream order.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * static_cast<int64_t>(sizeof(T))));
  }

  // The indices that sort each row of signed integer `keys`, stably and in ascending order. `keys`
  // must be exactly one allocation from scratch(), and the result is scratch memory too.
  virtual const int64_t* argsort_rows(Array keys, int64_t rows, int64_t length) = 0;

 protected:
  ~Context() = default;

 private:
  virtual void* allocate(int64_t bytes) = 0;
};

}  // namespace detops
