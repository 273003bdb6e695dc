// Registers an operator. One function serves every device: it checks its arguments, and `run` picks
// the kernel.
#pragma once

#include <torch/library.h>

namespace detops {

// What TORCH_FN gives, with its type erased.
struct Implementation {
  template <class Pointer>
  Implementation(Pointer pointer) : erased(pointer) {}

  torch::CppFunction erased;
};

// Python registers the backward function.
void define(torch::Library& library, const char* schema, Implementation function);

// For operators whose results have no gradient: autograd has nothing to record.
void define_without_gradient(torch::Library& library, const char* schema, Implementation function);

}  // namespace detops
