#include <algorithm>

#include "binding/binding.h"
#include "binding/reduction.h"
#include "ops/focal_loss/focal_loss.h"

namespace detops {
namespace {

// What forward and backward share: the checked inputs, and all of the task but its results.
class FocalInputs {
 public:
  FocalInputs(const Checks& check, const at::Tensor& inputs, const at::Tensor& targets,
              double alpha, double gamma, std::optional<int64_t> ignore_index) {
    check.tensor("inputs", inputs);
    check.floating("inputs", inputs);
    check.tensor("targets", targets, Elements::kNumbersOrBool);
    check.expect((alpha >= 0 && alpha <= 1) || alpha == -1,
                 "alpha from 0 to 1, or -1 for no weighting, got ", alpha);
    check.expect(gamma >= 0 && gamma <= 1e6, "gamma from 0 to 1e6, got ", gamma);
    const bool labelled = c10::isIntegralType(targets.scalar_type(), /*includeBool=*/false) &&
                          inputs.dim() > 0 &&
                          targets.sizes() == inputs.sizes().slice(0, inputs.dim() - 1);
    check.expect(labelled || targets.sizes() == inputs.sizes(), "targets of the shape of inputs, ",
                 inputs.sizes(), ", or integer labels without its last axis, got ",
                 targets.scalar_type(), " ", targets.sizes());
    check.expect(labelled || !ignore_index, "ignore_index only with labels as targets");

    type = acc_type(inputs, targets);
    logits = (type == at::kDouble ? inputs.to(type) : inputs).contiguous();
    task.logits = array_of(logits);
    task.count = logits.numel();
    task.classes = 1;
    task.alpha = alpha;
    task.gamma = gamma;
    if (!labelled) {
      const bool alike = targets.scalar_type() == logits.scalar_type();
      targets_ = (alike ? targets : targets.to(type)).contiguous();
      task.targets = array_of(targets_);
      return;
    }
    check.within("inputs with a number of classes", inputs.size(-1), 0, 1 << 30);
    targets_ = targets.to(at::kLong).contiguous();
    task.labels = targets_.const_data_ptr<int64_t>();
    task.classes = static_cast<int>(inputs.size(-1));
    task.ignores = ignore_index.has_value();
    task.ignored = ignore_index.value_or(0);
    if (!uses_cuda_kernels(check.device())) check_labels(check);
  }

  FocalLoss task{};
  at::Tensor logits;
  at::ScalarType type;  // of the loss

 private:
  // On CUDA, the kernel does this.
  void check_labels(const Checks& check) const {
    const int64_t* end = task.labels + targets_.numel();
    const int64_t* bad =
        std::find_if(task.labels, end, [&](int64_t label) { return !task.is_valid(label); });
    if (bad == end) return;
    check.expect(false, "labels from 0 to ", task.classes, ", which is the background, got ", *bad,
                 " in row ", bad - task.labels);
  }

  at::Tensor targets_;
};

at::Tensor sigmoid_focal_loss(const at::Tensor& inputs, const at::Tensor& targets, double alpha,
                              double gamma, std::string_view reduction,
                              std::optional<int64_t> ignore_index) {
  const Checks check("sigmoid_focal_loss", inputs);
  const LossReduction chosen = reduction_named(check, reduction);
  FocalInputs given(check, inputs, targets, alpha, gamma, ignore_index);
  FocalLoss& task = given.task;
  if (chosen == LossReduction::kNone) {
    const at::Tensor losses = allocate(inputs.sizes(), inputs.options().dtype(given.type));
    task.output = array_of(losses);
    run(check.device(), task);
    return losses;
  }
  const at::Tensor sums =
      allocate({ceil_div(task.count, task.kElementsPerSum)}, inputs.options().dtype(at::kDouble));
  task.sums = sums.data_ptr<double>();
  run(check.device(), task);
  return sum_over(sums, chosen == LossReduction::kMean ? task.count : 1, given.type);
}

// `grad` has the shape of `inputs`. One that is expanded from a scalar is not copied.
at::Tensor sigmoid_focal_loss_backward(const at::Tensor& grad, const at::Tensor& inputs,
                                       const at::Tensor& targets, double alpha, double gamma,
                                       std::optional<int64_t> ignore_index) {
  const Checks check("_sigmoid_focal_loss_backward", grad);
  check.tensor("grad", grad);
  FocalInputs given(check, inputs, targets, alpha, gamma, ignore_index);
  check.expect(grad.sizes() == inputs.sizes(), "grad of shape ", inputs.sizes(), ", got ",
               grad.sizes());
  FocalLoss& task = given.task;
  const at::Tensor result = allocate(inputs.sizes(), given.logits.options());
  if (task.count > 0) {
    task.one_grad = std::ranges::count(grad.strides(), 0) == grad.dim();
    const at::Tensor grads =
        (task.one_grad ? grad.as_strided({}, {}) : grad).to(given.type).contiguous();
    task.grad = array_of(grads);
    task.output = array_of(result);
    run(check.device(), task);
  }
  return result.to(inputs.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "sigmoid_focal_loss(Tensor inputs, Tensor targets, float alpha=0.25, float gamma=2.0, "
         "str reduction='none', int? ignore_index=None) -> Tensor",
         TORCH_FN(sigmoid_focal_loss));
  define(m,
         "_sigmoid_focal_loss_backward(Tensor grad, Tensor inputs, Tensor targets, float alpha, "
         "float gamma, int? ignore_index) -> Tensor",
         TORCH_FN(sigmoid_focal_loss_backward));
}

}  // namespace detops
