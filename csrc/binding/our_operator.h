// How one part of the binding calls an operator of another family.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace detops {

// One of our operators, called with every argument of its schema.
class OurOperator {
 public:
  explicit OurOperator(const char* name)
      : handle_(c10::Dispatcher::singleton().findSchemaOrThrow(name, "")) {}

  template <class... Arguments>
  torch::jit::Stack operator()(const Arguments&... arguments) const {
    torch::jit::Stack stack{c10::IValue(arguments)...};
    handle_.callBoxed(stack);
    return stack;
  }

 private:
  c10::OperatorHandle handle_;
};

}  // namespace detops
