// What every form of suppression shares: its checks, and the way from tensors to a Suppress task.
#pragma once

#include <algorithm>

#include "binding/binding.h"
#include "binding/box_formats.h"
#include "ops/nms/nms.h"

namespace detops {

// Dense copies, where needed, that order and compare as the originals do.

// Integers beyond 2^53 can tie.
inline at::Tensor as_scores(const at::Tensor& scores) {
  return as_geometry(scores.is_floating_point() ? scores : scores.to(at::kDouble));
}

inline at::Tensor as_labels(const at::Tensor& labels) {
  if (!labels.is_floating_point()) return labels.to(at::kLong).contiguous();
  return labels.to(at::kDouble).add(0.0).contiguous().view(at::kLong);  // adding joins -0 and 0
}

inline double rounded_like(const at::Tensor& tensor, double value) {
  if (tensor.is_floating_point()) {
    with_type(Floats{}, *dtype_of(tensor.scalar_type()),
              [&]<class T>(T) { value = static_cast<T>(static_cast<AccType<T>>(value)); });
  }
  return value;
}

// A copy, because a view would keep the unwritten rest alive, and torch.save would store it.
inline at::Tensor leading(const at::Tensor& buffer, int64_t count) {
  if (count == buffer.size(0)) return buffer;
  const at::Tensor copy = allocate({count}, buffer.options());
  if (!buffer.is_cpu()) return copy.copy_(buffer.narrow(0, 0, count));
  // narrow and copy_ would add a tenth to the time of a small call.
  std::copy_n(array_of(buffer).as<char>(), copy.nbytes(), array_of(copy).as<char>());
  return copy;
}

// What an overlap must exceed.
struct Threshold {
  double value;
  Metric metric = Metric::kPlainIou;
  const char* name = "iou_threshold";
  PackedMasks masks{};
};

// What every form of suppression checks, before it copies a tensor. `count` is of one row.
inline void check_options(const Checks& check, int64_t count, const Threshold& threshold,
                          std::optional<int64_t> max_output,
                          std::optional<double> score_threshold = {}) {
  check.expect(count <= kMaxCandidates, "at most ", kMaxCandidates, " candidates, got ", count);
  check.not_nan(threshold.name, threshold.value);
  check.at_least("max_output", max_output.value_or(0), 0);
  check.not_nan("score_threshold", score_threshold);
}

// Returns the most that can be kept.
inline int64_t check_ranking(const Checks& check, int64_t count, const at::Tensor& scores,
                             const std::optional<at::Tensor>& idxs, const Threshold& threshold,
                             std::optional<int64_t> max_output,
                             std::optional<double> score_threshold = {}) {
  check.shape("scores", scores, {count});
  if (idxs) check.shape("idxs", *idxs, {count}, Elements::kNumbersOrBool);
  check_options(check, count, threshold, max_output, score_threshold);
  return min_of(count, max_output.value_or(count));
}

inline int64_t check_one_image(const Checks& check, const at::Tensor& boxes, BoxFormat format,
                               const at::Tensor& scores, const std::optional<at::Tensor>& idxs,
                               const Threshold& threshold, std::optional<int64_t> max_output,
                               std::optional<double> score_threshold = {}) {
  check.shape("boxes", boxes, {"N", values_per_box(format)});
  return check_ranking(check, boxes.size(0), scores, idxs, threshold, max_output, score_threshold);
}

// The checked inputs of one call. The caller describes their layout in `candidates`.
class Suppression {
 public:
  Suppression(const at::Tensor& boxes, BoxFormat format, const at::Tensor& scores, int64_t count,
              Threshold threshold, const std::optional<at::Tensor>& labels = {})
      : threshold_(threshold) {
    boxes_ = as_boxes(boxes, format, acc_type(boxes));
    scores_ = as_scores(scores);
    candidates.format = format;
    candidates.boxes = array_of(boxes_);
    candidates.scores = array_of(scores_);
    candidates.count = static_cast<int>(count);
    if (labels) {
      labels_ = as_labels(*labels);
      candidates.labels = labels_.const_data_ptr<int64_t>();
    }
  }

  // Rounded to the dtype of the scores, as `scores > threshold` would round it.
  void set_score_threshold(std::optional<double> threshold, const at::Tensor& scores) {
    candidates.filtered = threshold.has_value();
    candidates.score_threshold = rounded_like(scores, threshold.value_or(0));
  }

  // Rows of `max_output` indices that end in -1s, and how many are not -1.
  std::tuple<at::Tensor, at::Tensor> select_padded(int64_t max_output) const {
    const at::Tensor kept = new_indices({candidates.rows, max_output}).fill_(-1);
    return {kept, select_into(kept)};
  }

  // The first `limit` that one row keeps.
  at::Tensor select(int64_t limit, int64_t* owners = nullptr) const {
    const at::Tensor kept = new_indices({limit});
    return leading(kept, select_into(kept, owners).item<int64_t>());
  }

  // All that one row keeps, and each box's owner.
  std::tuple<at::Tensor, at::Tensor> group() const {
    const at::Tensor owners = new_indices({candidates.count});
    return {select(candidates.count, owners.data_ptr<int64_t>()), owners};
  }

  at::Tensor new_indices(at::IntArrayRef sizes) const {
    return allocate(sizes, boxes_.options().dtype(at::kLong));
  }

  // Fills each row of `kept` from the left, and returns how many entries each got.
  at::Tensor select_into(const at::Tensor& kept, int64_t* owners = nullptr) const {
    const at::Tensor counts = new_indices({candidates.rows});
    const int limit = static_cast<int>(min_of<int64_t>(kept.size(-1), candidates.count));
    if (limit == 0 || candidates.rows == 0) return counts.zero_();
    run(kept.device(), Suppress{.candidates = candidates,
                                .threshold = threshold_.value,
                                .metric = threshold_.metric,
                                .masks = threshold_.masks,
                                .limit = limit,
                                .kept = kept.data_ptr<int64_t>(),
                                .kept_stride = kept.size(-1),
                                .counts = counts.data_ptr<int64_t>(),
                                .owners = owners});
    return counts;
  }

  Candidates candidates;

 private:
  at::Tensor boxes_, scores_, labels_;
  Threshold threshold_;
};

}  // namespace detops
