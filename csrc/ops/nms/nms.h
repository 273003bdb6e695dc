// Greedy non-maximum suppression, over independent rows of candidates.
//
// Candidates are visited by descending score (NaN first, the lower index first on ties). One is
// kept unless a kept candidate with its label overlaps it by more than the threshold. A box with a
// non-finite coordinate neither suppresses nor is suppressed.
#pragma once

#include "core/score.h"
#include "core/span.h"
#include "core/target.h"
#include "ops/nms/criterion.h"

namespace detops {

inline constexpr int64_t kMaxCandidates = int64_t{1} << 30;  // per row

struct Candidates {
  Array boxes;                      // [images, count / scores_per_box, values of the format]
  Array scores;                     // [rows, count]
  const int64_t* labels = nullptr;  // [rows, count]
  int64_t rows = 1;
  int count = 0;
  int64_t rows_per_image = 1;
  int scores_per_box = 1;
  int classes = 1;  // without `labels`, candidate i has the label i % classes
  BoxFormat format = BoxFormat::kCorners;
  bool filtered = false;  // whether scores must exceed `score_threshold`
  double score_threshold = 0;

  DETOPS_INLINE bool labelled() const { return labels != nullptr || classes > 1; }

  DETOPS_INLINE int64_t label(int64_t row, int i) const {
    return labels ? labels[row * count + i] : classes == 1 ? 0 : i % classes;
  }

  template <class Score>
  DETOPS_INLINE bool admits(Score score) const {
    return !filtered || score > static_cast<Score>(score_threshold);
  }

  // Calls body(Shape) with the type of the boxes.
  template <class Shapes, class Body>
  void with_shape(Shapes shapes, Body body) const {
    detops::with_shape(shapes, format, boxes.dtype, body);
  }

  DETOPS_INLINE int64_t first_box(int64_t row) const {
    return row / rows_per_image * (count / scores_per_box);
  }

  template <class Shape>
  DETOPS_INLINE Shape box(int64_t first_box, int i) const {
    const int64_t index = first_box + (scores_per_box == 1 ? i : i / scores_per_box);
    return read_box<Shape>(boxes, format, index);
  }
};

struct Suppress {
  Candidates candidates;
  double threshold;
  Metric metric;  // kPlainIou is only for PlainShapes
  PackedMasks masks;
  int limit;      // the most to keep per row, at least 1
  int64_t* kept;  // [rows, kept_stride]: indices in the order of selection; the rest is untouched
  int64_t kept_stride;
  int64_t* counts;  // [rows]
  // Null, or [count]: the best kept box that suppresses each, or itself. It needs one row, no score
  // threshold, and no limit.
  int64_t* owners;

  template <BoxShape Shape>
  Criterion<Shape> criterion() const {
    return {exact_threshold<typename Shape::Coord>(threshold), metric, masks};
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// Joins the rows of a Suppress into ONNX's list of (image, class, box).
struct ListSelections {
  const int64_t* kept;
  int64_t kept_stride;
  const int64_t* ends;  // [rows]: the running total of the counts
  int64_t rows, classes;
  int64_t* selections;  // [ends[rows - 1], 3]

  DETOPS_INLINE int64_t start(int64_t row) const { return row > 0 ? ends[row - 1] : 0; }

  DETOPS_INLINE void write(int64_t row, int64_t image, int64_t position) const {
    int64_t* selection = selections + 3 * (start(row) + position);
    selection[0] = image;
    selection[1] = row - image * classes;
    selection[2] = kept[row * kept_stride + position];
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
