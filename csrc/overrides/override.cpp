#include "overrides/override.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <optional>

#include "binding/dispatch.h"
#include "binding/tally.h"
#include "detops/detops.h"

namespace detops {
namespace {

// Whether one of our operators has passed its trial on a GPU. Python runs that trial.
using Trial = bool (*)(const char* name, int gpu);

// An override, and its place in the dispatcher.
class Registration {
 public:
  Registration(const char* host, const Override& what) : host_(host), what_(what) {}

  bool is(std::string_view host, std::string_view name) const {
    return host == host_ && name == what_.name;
  }

  // Returns null on success, and otherwise why the override cannot be installed.
  const char* switch_on(Trial trial) {
    trial_ = trial;
    if (!library_) {
      if (const char* obstacle = displace_stock_kernels()) return obstacle;
    }
    is_on_ = true;
    return nullptr;
  }

  // The dispatcher is read without a lock, so while other threads may be calling, the override
  // stays there and passes everything on.
  void switch_off(bool deregister) {
    is_on_ = false;
    if (deregister) library_.reset();
  }

 private:
  struct Kernel : c10::OperatorKernel {
    Kernel(Registration& owner, c10::SafeKernelFunction stock)
        : owner(owner), stock(std::move(stock)) {}

    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
      if (owner.is_on_.load(std::memory_order_relaxed)) {
        StockCall call(*stack, op.schema().arguments().size());
        const Refusal refusal = owner.offer(call);
        if (!owner.is_backward_) tally(owner.what_.name, refusal ? refusal : "");
        if (refusal == kServed) return;
      }
      stock.callBoxed(op, keys, stack);
    }

    Registration& owner;
    c10::SafeKernelFunction stock;
  };

  // torch warns that a kernel is being overridden, which is just what the user asked for.
  struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  };

  // Whether someone else has overridden the operator. The signs are a kernel that hides an inactive
  // one, or a CPU kernel where torch has only one kernel for all devices.
  static bool is_overridden(const c10::OperatorHandle& op) {
    const bool is_composite =
        op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd);
    const std::string state = op.dumpState();
    return (is_composite && op.hasKernelForDispatchKey(c10::DispatchKey::CPU)) ||
           state.find("CPU (inactive)") != std::string::npos ||
           state.find("CUDA (inactive)") != std::string::npos;
  }

  const char* displace_stock_kernels() {
    const c10::FunctionSchema schema = torch::jit::parseSchema(what_.schema);
    const auto op = c10::Dispatcher::singleton().findSchema(schema.operator_name());
    if (!op || op->schema() != schema) return "its operator is not one that detops knows";
    if (is_overridden(*op)) {
      return "its kernel is your own";
    }
    is_backward_ = schema.name().ends_with("_backward");
    Silence silence;
    const c10::WarningUtils::WarningHandlerGuard quietly(&silence);
    library_.emplace(torch::Library::IMPL, std::string(*schema.getNamespace()), std::nullopt,
                     "detops", 0);
    for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
      const bool is_cuda = key == c10::DispatchKey::CUDA;
      if (is_cuda && !(what_.on_gpus && op->hasKernelForDispatchKey(key))) continue;
      auto kernel = std::make_unique<Kernel>(*this, op->getComputedKernelForDispatchKey(key));
      library_->impl(schema.name().c_str(), key,
                     torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
    }
    return nullptr;
  }

  Refusal offer(StockCall& call) {
    const at::Device device = call.tensor(0).device();
    if (uses_cuda_kernels(device)) {
      if (!what_.on_gpus || !has_kernels(device)) return "on a GPU that detops has no kernels for";
      if (!is_trusted_on(std::max<int>(device.index(), 0))) {
        return "on a GPU where it has not passed its trial";
      }
    }
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const c10::impl::ExcludeDispatchKeyGuard below_autocast(c10::autocast_dispatch_keyset);
    const MutedTally counted_by_the_caller;  // since we may yet discard our result
    try {
      return what_.serve(call);
    } catch (const UnsafeForStock&) {
      throw;
    } catch (const c10::Error&) {
      return kOtherArguments;  // the stock kernel has an answer, or an error of its own
    } catch (const std::length_error&) {
      return kOtherArguments;  // too large for our CUDA kernels
    }
  }

  // A pass is remembered, since asking Python takes the GIL.
  bool is_trusted_on(int gpu) {
    const uint64_t bit = gpu < 64 ? uint64_t{1} << gpu : 0;
    if (trusted_gpus_ & bit) return true;
    if (!trial_(what_.name, gpu)) return false;
    trusted_gpus_ |= bit;
    return true;
  }

  const char* host_;
  Override what_;
  Trial trial_ = nullptr;
  bool is_backward_ = false;
  std::optional<torch::Library> library_;
  std::atomic<bool> is_on_ = false;
  std::atomic<uint64_t> trusted_gpus_ = 0;
};

// Never destroyed, since the host's operators may be gone by the time that the process ends.
std::list<Registration>& registrations() {
  static auto* const all = new std::list<Registration>;
  return *all;
}

}  // namespace

bool StockCall::has_one_wide_dtype(std::initializer_list<size_t> tensors) const {
  const at::ScalarType type = tensor(*tensors.begin()).scalar_type();
  return (type == at::kFloat || type == at::kDouble) &&
         std::ranges::all_of(tensors, [&](size_t i) { return tensor(i).scalar_type() == type; });
}

bool declare_overrides(const char* host, std::initializer_list<Override> overrides) {
  for (const Override& each : overrides) registrations().emplace_back(host, each);
  return true;
}

// For Python, through ctypes. Each switches an operator together with its backward.
extern "C" DETOPS_EXPORT void detops_restore(const char* host, const char* name, bool deregister) {
  for (Registration& each : registrations()) {
    if (each.is(host, name)) each.switch_off(deregister);
  }
}

extern "C" DETOPS_EXPORT const char* detops_override(const char* host, const char* name,
                                                     Trial trial) {
  for (Registration& each : registrations()) {
    if (!each.is(host, name)) continue;
    if (const char* obstacle = each.switch_on(trial)) {
      detops_restore(host, name, /*deregister=*/false);
      return obstacle;
    }
  }
  return nullptr;
}

}  // namespace detops
