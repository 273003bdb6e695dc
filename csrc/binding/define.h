// Registers an operator. One function serves every device: it checks its arguments, and `run` picks
// the kernel.
#pragma once

#include <torch/library.h>

#include <functional>
#include <string>

#include "binding/tally.h"

namespace detops {

// What TORCH_FN gives, with its type erased. Each call that returns is counted under `name`.
struct Implementation {
  template <class Pointer>
  Implementation(Pointer) : Implementation(Pointer::func_ptr()) {}

  template <class Result, class... Arguments>
  Implementation(Result (*function)(Arguments...))
      : named([function](std::string name) {
          return torch::CppFunction([function, name](Arguments... arguments) {
            Result result = function(arguments...);
            tally(name);
            return result;
          });
        }) {}

  std::function<torch::CppFunction(std::string name)> named;
};

// Python registers the backward function.
void define(torch::Library& library, const char* schema, Implementation function);

// For operators whose results have no gradient: autograd has nothing to record.
void define_without_gradient(torch::Library& library, const char* schema, Implementation function);

}  // namespace detops
