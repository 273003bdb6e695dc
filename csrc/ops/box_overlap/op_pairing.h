// Two checked sets of boxes, broadcast against each other without being repeated.
//
// The kernels take a batch of matrices. Along each axis of a result, either both sets vary, or only
// the first, or only the second. Those three kinds of axis make the batch, the rows and the
// columns, so a broadcast is a matrix whose axes may be in another order.
#pragma once

#include <ATen/ExpandUtils.h>

#include <algorithm>

#include "binding/binding.h"
#include "binding/box_formats.h"
#include "ops/box_overlap/box_overlap.h"

namespace detops {

// The axes of a result, in the order of the kernels.
class MatrixAxes {
 public:
  // The sizes of each set along the result's axes.
  MatrixAxes(at::IntArrayRef first, at::IntArrayRef second) {
    const auto gather = [&](bool first_varies, bool second_varies) {
      int64_t count = 1;
      for (int64_t axis = 0; axis < std::ssize(first); ++axis) {
        if ((first[axis] != 1) != first_varies || (second[axis] != 1) != second_varies) continue;
        order.push_back(axis);
        count *= first_varies ? first[axis] : second[axis];
      }
      return count;
    };
    batch = gather(true, true);
    rows = gather(true, false);
    columns = gather(false, true);
    in_order = std::ranges::is_sorted(order);
    gather(false, false);
  }

  // Permutes a result, or a set of boxes, into that order. The axis of a box's values stays last.
  // If the axes are `in_order`, only those of size 1 would move, which changes nothing in memory.
  at::Tensor arranged(const at::Tensor& tensor) const {
    if (in_order) return tensor;
    at::DimVector axes = order;
    if (tensor.dim() > std::ssize(order)) axes.push_back(tensor.dim() - 1);
    return tensor.permute(axes);
  }

  at::DimVector order;
  int64_t batch, rows, columns;
  bool in_order;
};

// Undoes `expand` along each leading axis that `other` spans too, which leaves the result's shape
// as it is. Only a gradient needs the repeats.
inline at::Tensor without_repeats(at::Tensor boxes, const at::Tensor& other, bool paired) {
  for (int64_t axis = paired ? -2 : -3; -axis <= min_of(boxes.dim(), other.dim()); --axis) {
    if (boxes.stride(axis) == 0 && boxes.size(axis) > 1 && boxes.size(axis) == other.size(axis)) {
      boxes = boxes.narrow(axis, 0, 1);
    }
  }
  return boxes;
}

class Pairing {
 public:
  Pairing(const Checks& check, const at::Tensor& boxes1, const at::Tensor& boxes2, BoxFormat format,
          bool paired, bool for_gradient = false)
      : type_(acc_type(boxes1, boxes2)), format_(format) {
    const int width = values_per_box(format), own_axes = paired ? 1 : 2;
    const auto leading = [&](const char* name, const at::Tensor& boxes) {
      check.tensor(name, boxes);
      check.expect(boxes.dim() >= own_axes && boxes.size(-1) == width, name, " of shape [..., ",
                   paired ? "" : "N, ", width, "], got ", boxes.sizes());
      return boxes.sizes().slice(0, boxes.dim() - own_axes);
    };
    const at::IntArrayRef batch1 = leading("boxes1", boxes1), batch2 = leading("boxes2", boxes2);
    check.expect(at::are_expandable(batch1, batch2), "leading dimensions that broadcast, got ",
                 boxes1.sizes(), " and ", boxes2.sizes());
    const auto prepare = [&](const at::Tensor& boxes) {
      const at::IntArrayRef batch = boxes.sizes().slice(0, boxes.dim() - own_axes);
      Side side{as_boxes(boxes, format, type_), {}};
      side.sizes.append(max_of(batch1.size(), batch2.size()) - batch.size(), 1);
      side.sizes.append(batch.begin(), batch.end());
      return side;
    };
    first_ = prepare(for_gradient ? boxes1 : without_repeats(boxes1, boxes2, paired));
    second_ = prepare(for_gradient ? boxes2 : without_repeats(boxes2, first_.boxes, paired));
    if (!paired) {
      first_.sizes.append({boxes1.size(-2), 1});
      second_.sizes.append({1, boxes2.size(-2)});
    }
    sizes_ = at::infer_size_dimvector(first_.sizes, second_.sizes);
    // Where axes are out of order but each matrix is large, repeating the boxes costs far less
    // than moving the result would.
    const int64_t rows = paired ? 1 : boxes1.size(-2), columns = paired ? 1 : boxes2.size(-2);
    if (rows * columns > 4 * width * (rows + columns) &&
        !MatrixAxes(first_.sizes, second_.sizes).in_order) {
      const at::IntArrayRef batch = sizes().slice(0, sizes_.size() - 2);
      first_ = first_.repeated(batch);
      second_ = second_.repeated(batch);
    }
  }

  at::IntArrayRef sizes() const { return sizes_; }

  at::Tensor overlaps(const Measure<double>& measure) const {
    const at::Tensor output = allocate(sizes_, first_.boxes.options().dtype(type_));
    if (output.numel() > 0) write(first_, second_, measure, output);
    return output;
  }

  // The gradient of the first boxes or of the second. `given` is the shape that the caller passed.
  at::Tensor gradient(const at::Tensor& grad, Measure<double> measure, bool of_second,
                      at::IntArrayRef given) const {
    const Side &own = of_second ? second_ : first_, &other = of_second ? first_ : second_;
    const Side result = own.alike();
    if (grad.numel() == 0) return allocate(given, own.boxes.options()).zero_();
    if (of_second) measure.metric = swapped(measure.metric);
    const Matrices matrices(own, other);
    const BoxPairs task = matrices.pairs(format_, measure);
    const at::Tensor grads = matrices.axes.arranged(grad.to(acc_type(grad)))
                                 .reshape({task.batch, task.rows, task.columns});
    const at::Tensor target = matrices.arranged(result);
    const bool in_place = target.is_contiguous();
    const at::Tensor dense = in_place ? target : allocate(target.sizes(), target.options());
    run(dense.device(), BoxOverlapBackward{task, array_of(grads), grads.stride(0), grads.stride(1),
                                           grads.stride(2), array_of(dense)});
    if (!in_place) target.copy_(dense);
    if (result.boxes.sizes() == given) return result.boxes;
    return result.boxes.squeeze(of_second ? -3 : -2).sum_to_size(given);  // they were repeated
  }

 private:
  struct Side {
    at::Tensor boxes;     // dense
    at::DimVector sizes;  // along the result's axes

    Side alike() const { return {allocate(boxes.sizes(), boxes.options()), sizes}; }

    at::Tensor shaped() const {
      at::DimVector shape = sizes;
      shape.push_back(boxes.size(-1));
      return boxes.view(shape);
    }

    Side repeated(at::IntArrayRef batch) const {
      Side all{{}, sizes};
      std::ranges::copy(batch, all.sizes.begin());
      at::DimVector shape = all.sizes;
      shape.push_back(boxes.size(-1));
      all.boxes = shaped().expand(shape).contiguous();
      return all;
    }

    Side narrow(int64_t axis, int64_t start, int64_t length) const {
      if (sizes[axis] == 1) return *this;
      Side part{shaped().narrow(axis, start, length).contiguous(), sizes};
      part.sizes[axis] = length;
      return part;
    }
  };

  // Both sets, as the kernels read them.
  struct Matrices {
    MatrixAxes axes;
    at::Tensor first, second;

    Matrices(const Side& rows, const Side& columns)
        : axes(rows.sizes, columns.sizes),
          first(arranged(rows).contiguous()),
          second(arranged(columns).contiguous()) {}

    at::Tensor arranged(const Side& side) const {
      return axes.in_order ? side.boxes : axes.arranged(side.shaped());
    }

    BoxPairs pairs(BoxFormat format, const Measure<double>& measure) const {
      const bool paired = axes.rows == 1 && axes.columns == 1;
      return {.first = array_of(first),
              .second = array_of(second),
              .format = format,
              .measure = measure,
              .paired = paired,
              .batch = paired ? 1 : axes.batch,
              .rows = paired ? axes.batch : axes.rows,
              .columns = axes.columns};
    }
  };

  // An output that the kernels cannot write in place is halved until a copy of a part is small.
  void write(const Side& first, const Side& second, const Measure<double>& measure,
             const at::Tensor& output) const {
    const int64_t largest_copy = output.is_cpu() ? 1 << 18 : 1 << 22;
    const bool in_place = MatrixAxes(first.sizes, second.sizes).in_order && output.is_contiguous();
    if (!in_place && output.numel() > largest_copy) {
      const at::IntArrayRef sizes = output.sizes();
      const int64_t axis = std::ranges::max_element(sizes) - sizes.begin();
      const int64_t size = sizes[axis], half = size / 2;
      for (const auto& [start, length] : {std::pair{int64_t{0}, half}, {half, size - half}}) {
        write(first.narrow(axis, start, length), second.narrow(axis, start, length), measure,
              output.narrow(axis, start, length));
      }
      return;
    }
    const Matrices matrices(first, second);
    const at::Tensor target = matrices.axes.arranged(output);
    const at::Tensor dense = in_place ? target : allocate(target.sizes(), target.options());
    run(dense.device(), BoxOverlap{matrices.pairs(format_, measure), array_of(dense)});
    if (!in_place) target.copy_(dense);
  }

  Side first_, second_;
  at::DimVector sizes_;  // of the result
  at::ScalarType type_;
  BoxFormat format_;
};

}  // namespace detops
