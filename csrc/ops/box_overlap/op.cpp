#include "binding/binding.h"
#include "binding/box_formats.h"
#include "binding/reduction.h"
#include "ops/box_overlap/op_pairing.h"

namespace detops {
namespace {

// Places eps as torchvision does. Only its losses add eps to the areas, and its CIoU loss uses the
// caller's eps only for the aspect term.
Measure<double> measure_of(const Checks& check, Metric metric, double eps, bool as_loss) {
  check.not_nan("eps", eps);
  return {.metric = metric,
          .as_loss = as_loss,
          .area_eps = !as_loss                  ? 0
                      : metric == Metric::kCiou ? kDefaultEps
                                                : eps,
          .diagonal_eps = as_loss && metric == Metric::kCiou ? kDefaultEps : eps,
          .aspect_eps = eps};
}

at::Tensor box_overlap(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view metric,
                       bool paired, std::string_view fmt) {
  const Checks check("box_overlap", boxes1);
  const BoxFormat format = format_named(check, fmt);
  const Metric chosen = metric_named(check, metric, format);
  return Pairing(check, boxes1, boxes2, format, paired).overlaps({chosen});
}

at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view fmt) {
  const Checks check("box_iou", boxes1);
  return Pairing(check, boxes1, boxes2, format_named(check, fmt), false)
      .overlaps({Metric::kPlainIou});
}

at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2) {
  const Checks check("box_iou_rotated", boxes1);
  return Pairing(check, boxes1, boxes2, BoxFormat::kRotated, false).overlaps({Metric::kPlainIou});
}

at::Tensor penalised_iou(const char* op, Metric metric, const at::Tensor& boxes1,
                         const at::Tensor& boxes2, double eps) {
  const Checks check(op, boxes1);
  return Pairing(check, boxes1, boxes2, BoxFormat::kCorners, false)
      .overlaps(measure_of(check, metric, eps, false));
}

at::Tensor generalized_box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2) {
  return penalised_iou("generalized_box_iou", Metric::kGiou, boxes1, boxes2, 0);
}

at::Tensor distance_box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, double eps) {
  return penalised_iou("distance_box_iou", Metric::kDiou, boxes1, boxes2, eps);
}

at::Tensor complete_box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, double eps) {
  return penalised_iou("complete_box_iou", Metric::kCiou, boxes1, boxes2, eps);
}

template <Metric kMetric>
at::Tensor iou_loss(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view reduction,
                    double eps) {
  const Checks check(kMetric == Metric::kGiou   ? "generalized_box_iou_loss"
                     : kMetric == Metric::kDiou ? "distance_box_iou_loss"
                                                : "complete_box_iou_loss",
                     boxes1);
  const LossReduction chosen = reduction_named(check, reduction);
  const at::Tensor losses = Pairing(check, boxes1, boxes2, BoxFormat::kCorners, true)
                                .overlaps(measure_of(check, kMetric, eps, true));
  if (chosen == LossReduction::kNone) return losses;
  const int64_t divisor = chosen == LossReduction::kMean ? max_of<int64_t>(losses.numel(), 1) : 1;
  return sum_over(losses, divisor, losses.scalar_type());
}

// Without a metric, this is the gradient of box_iou.
at::Tensor box_overlap_backward(const at::Tensor& grad, const at::Tensor& boxes1,
                                const at::Tensor& boxes2, std::optional<std::string_view> metric,
                                bool paired, std::string_view fmt, double eps, bool as_loss,
                                bool of_second) {
  const Checks check("_box_overlap_backward", grad);
  const BoxFormat format = format_named(check, fmt);
  const Metric chosen = metric ? metric_named(check, *metric, format) : Metric::kPlainIou;
  const Pairing pairing(check, boxes1, boxes2, format, paired, /*for_gradient=*/true);
  check.tensor("grad", grad);
  check.expect(grad.sizes() == pairing.sizes(), "grad of shape ", pairing.sizes(), ", got ",
               grad.sizes());
  const at::Tensor& boxes = of_second ? boxes2 : boxes1;
  check.floating(of_second ? "boxes2" : "boxes1", boxes);
  return pairing.gradient(grad, measure_of(check, chosen, eps, as_loss), of_second, boxes.sizes())
      .to(boxes.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "box_overlap(Tensor boxes1, Tensor boxes2, str metric='iou', bool paired=False, "
         "str fmt='xyxy') -> Tensor",
         TORCH_FN(box_overlap));
  define(m, "box_iou(Tensor boxes1, Tensor boxes2, str fmt='xyxy') -> Tensor", TORCH_FN(box_iou));
  define_without_gradient(m, "box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor",
                          TORCH_FN(box_iou_rotated));
  define(m, "generalized_box_iou(Tensor boxes1, Tensor boxes2) -> Tensor",
         TORCH_FN(generalized_box_iou));
  define(m, "distance_box_iou(Tensor boxes1, Tensor boxes2, float eps=1e-07) -> Tensor",
         TORCH_FN(distance_box_iou));
  define(m, "complete_box_iou(Tensor boxes1, Tensor boxes2, float eps=1e-07) -> Tensor",
         TORCH_FN(complete_box_iou));
  const std::string loss =
      "_box_iou_loss(Tensor boxes1, Tensor boxes2, str reduction='none', float eps=1e-07) -> "
      "Tensor";
  define(m, ("generalized" + loss).c_str(), TORCH_FN(iou_loss<Metric::kGiou>));
  define(m, ("distance" + loss).c_str(), TORCH_FN(iou_loss<Metric::kDiou>));
  define(m, ("complete" + loss).c_str(), TORCH_FN(iou_loss<Metric::kCiou>));
  define(m,
         "_box_overlap_backward(Tensor grad, Tensor boxes1, Tensor boxes2, str? metric, "
         "bool paired, str fmt, float eps, bool as_loss, bool of_second) -> Tensor",
         TORCH_FN(box_overlap_backward));
}

}  // namespace detops
