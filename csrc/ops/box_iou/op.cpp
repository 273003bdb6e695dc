#include <ATen/ExpandUtils.h>

#include "binding/binding.h"
#include "binding/box_formats.h"
#include "ops/box_iou/box_iou.h"

namespace detops {
namespace {

at::Tensor iou_matrix(const Checks& check, const at::Tensor& boxes1, const at::Tensor& boxes2,
                      BoxConversion format) {
  const auto batch_of = [&](const char* name, const at::Tensor& boxes) {
    check.tensor(name, boxes);
    check.expect(boxes.dim() >= 2 && boxes.size(-1) == format.width, name, " of shape [..., N, ",
                 format.width, "], got ", boxes.sizes());
    return boxes.sizes().slice(0, boxes.dim() - 2);
  };
  const at::IntArrayRef batch1 = batch_of("boxes1", boxes1), batch2 = batch_of("boxes2", boxes2);
  check.expect(at::are_expandable(batch1, batch2), "leading dimensions that broadcast, got ",
               boxes1.sizes(), " and ", boxes2.sizes());
  const std::vector<int64_t> batch = at::infer_size(batch1, batch2);
  const auto batch_of_matrices = [&](int64_t rows, int64_t columns) {
    std::vector<int64_t> sizes = batch;
    sizes.insert(sizes.end(), {rows, columns});
    return sizes;
  };
  const at::ScalarType type = acc_type(boxes1, boxes2);
  const auto prepare = [&](const at::Tensor& boxes) {
    const at::Tensor wide = boxes.to(format.rotated() ? at::kDouble : type);
    return format.convert(wide).expand(batch_of_matrices(-1, -1)).contiguous();
  };
  const at::Tensor first = prepare(boxes1), second = prepare(boxes2);
  const int64_t rows = first.size(-2), columns = second.size(-2);
  const at::Tensor output = allocate(batch_of_matrices(rows, columns), first.options().dtype(type));
  if (output.numel() == 0) return output;
  const PairwiseIou task{.first = array_of(first),
                         .second = array_of(second),
                         .batch = c10::multiply_integers(batch),
                         .rows = rows,
                         .columns = columns,
                         .output = array_of(output)};
  if (format.rotated()) {
    run(check.device(), RotatedIou{task});
  } else {
    run(check.device(), task);
  }
  return output;
}

at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view fmt) {
  const Checks check("box_iou", boxes1);
  return iou_matrix(check, boxes1, boxes2, conversion_from(check, fmt));
}

at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2) {
  const Checks check("box_iou_rotated", boxes1);
  return iou_matrix(check, boxes1, boxes2, conversion_from(check, "cxcywhr"));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m, "box_iou(Tensor boxes1, Tensor boxes2, str fmt='xyxy') -> Tensor", TORCH_FN(box_iou));
  define_without_gradient(m, "box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor",
                          TORCH_FN(box_iou_rotated));
}

}  // namespace detops
