// All that an op.cpp needs, and the header that is precompiled for them.
#pragma once

#include <torch/library.h>

#include "binding/checks.h"
#include "binding/device.h"
#include "binding/views.h"

namespace detops {

// One function serves every device: it checks its arguments, and `run` picks the kernel.
template <class Function>
void define(torch::Library& library, const char* schema, Function function) {
  library.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, function),
              {at::Tag::pt2_compliant_tag});
}

// For operators whose results have no gradient: autograd has nothing to record.
template <class Function>
void define_without_gradient(torch::Library& library, const char* schema, Function function) {
  define(library, schema, function);
  const std::string name(schema, std::string_view(schema).find('('));
  library.impl(name.c_str(), c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace detops
