// Puts our kernels in the place of another library's, in torch's dispatcher.
//
// Note [Overrides]
// An override sits below autograd, autocast and every tracer, so graphs and saved files keep the
// library's own operator. It serves a call only where it gives that operator's result, with the
// same strides and dtypes, and sooner. It passes every other call to the kernel that it displaced,
// and so too a call for which our operator raises.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <array>
#include <initializer_list>

#include "binding/our_operator.h"

namespace detops {

// Why a call goes to the stock kernel, worded to follow "ran as stock" in a report. It is null if
// we served the call.
using Refusal = const char*;

inline constexpr Refusal kServed = nullptr;
inline constexpr Refusal kNoFaster = "at sizes where detops is no faster";
inline constexpr Refusal kOtherDtypes = "for dtypes other than all float32 or all float64";
inline constexpr Refusal kOtherArguments = "for arguments that detops does not take";

using Pair = std::array<int64_t, 2>;

// One call of an overridden operator. Its arguments are numbered as in the schema.
class StockCall {
 public:
  StockCall(torch::jit::Stack& stack, size_t arguments) : stack_(stack), count_(arguments) {}

  const c10::IValue& operator[](size_t i) const { return torch::jit::peek(stack_, i, count_); }
  const at::Tensor& tensor(size_t i) const { return (*this)[i].toTensor(); }
  int64_t integer(size_t i) const { return (*this)[i].toInt(); }

  // Whether these tensors are all float32 or all float64. In half precision we sum in float32,
  // which is not the stock result.
  bool has_one_wide_dtype(std::initializer_list<size_t> tensors) const;

  // Serves the call, by replacing its arguments on the stack with `results`.
  template <class... Results>
  Refusal give(Results... results) {
    torch::jit::drop(stack_, count_);
    torch::jit::push(stack_, std::move(results)...);
    return kServed;
  }

 private:
  torch::jit::Stack& stack_;
  size_t count_;
};

// An error in the arguments on which the stock kernel would read out of bounds. Unlike our other
// errors, it reaches the caller, and the call is not passed on.
struct UnsafeForStock : c10::Error {
  explicit UnsafeForStock(std::string message) : c10::Error(std::move(message), nullptr) {}
};

struct Override {
  const char* name;    // of our operator, as `exclude` takes it
  const char* schema;  // of theirs; an operator with another one is left alone
  Refusal (*serve)(StockCall&);
  bool on_gpus;
};

// Makes overrides known, so that Python can switch them on. The result initialises a static.
bool declare_overrides(const char* host, std::initializer_list<Override> overrides);

}  // namespace detops
