#include "binding/define.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>

#include <algorithm>

namespace detops {
namespace {

// Whether backward or forward mode needs to see a call with this argument.
bool is_differentiated(const c10::IValue& argument) {
  if (argument.isTensorList()) return std::ranges::any_of(argument.toListRef(), is_differentiated);
  if (!argument.isTensor()) return false;
  const at::Tensor& tensor = argument.toTensor();
  return (tensor.requires_grad() && c10::GradMode::is_enabled()) ||
         (tensor.defined() && tensor._fw_grad(/*level=*/0).defined());
}

// No device uses this dispatch key, so ops/_autograd.py registers under it the Python function that
// records a call for autograd.
constexpr auto kRecordingKey = c10::DispatchKey::AutogradPrivateUse3;

// Python costs more than a small call does and takes the GIL, so only calls with something to
// record go there.
void enter_autograd(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  if (std::ranges::any_of(arguments, is_differentiated)) {
    // A C++ program has no Python kernel. We register nothing for AutogradOther, so that key
    // reaches torch's fallback.
    const bool has_backward = op.hasKernelForDispatchKey(kRecordingKey);
    return op.callBoxedForDispatchKey(
        has_backward ? kRecordingKey : c10::DispatchKey::AutogradOther, *stack);
  }
  const at::AutoDispatchBelowAutograd below_autograd;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

// Returns the operator's name.
std::string define_kernel(torch::Library& library, const char* schema, Implementation function) {
  std::string name(schema, std::string_view(schema).find('('));
  library.def(schema,
              torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, function.named(name)),
              {at::Tag::pt2_compliant_tag});
  return name;
}

}  // namespace

void define(torch::Library& library, const char* schema, Implementation function) {
  const std::string name = define_kernel(library, schema, std::move(function));
  for (const auto key : {c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutogradCUDA,
                         c10::DispatchKey::AutogradMeta}) {
    library.impl(name.c_str(), key, torch::CppFunction::makeFromBoxedFunction<enter_autograd>());
  }
}

void define_without_gradient(torch::Library& library, const char* schema, Implementation function) {
  const std::string name = define_kernel(library, schema, std::move(function));
  library.impl(name.c_str(), c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace detops
