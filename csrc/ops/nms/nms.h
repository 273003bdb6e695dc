// Greedy non-maximum suppression, over independent rows of candidates.
//
// Candidates are visited by descending score (NaN first, the lower index first on ties). One is
// kept unless a kept candidate with its label overlaps it by more than the threshold. A box with a
// non-finite coordinate neither suppresses nor is suppressed.
#pragma once

#include "core/rotated_box.h"
#include "core/score.h"
#include "core/span.h"
#include "core/target.h"

namespace detops {

inline constexpr int64_t kMaxCandidates = int64_t{1} << 30;  // per row

enum class BoxFormat : uint8_t {
  kCorners,        // x1, y1, x2, y2, taken as they come
  kEitherCorners,  // two opposite corners, in either order
  kCentreAndSize,
  kRotated,  // cx, cy, w, h, degrees; in float64
};

struct Candidates {
  Array boxes;                      // [images, count / scores_per_box, 4 or 5]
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
  template <class Body>
  void with_shape(Body body) const {
    if (format == BoxFormat::kRotated) return body(RotatedBox<double>{});
    with_type(ComputeTypes{}, boxes.dtype, [&]<class Coord>(Coord) { body(Box<Coord>{}); });
  }

  DETOPS_INLINE int64_t first_box(int64_t row) const {
    return row / rows_per_image * (count / scores_per_box);
  }

  template <class Shape>
  DETOPS_INLINE Shape box(int64_t first_box, int i) const {
    const int64_t index = first_box + (scores_per_box == 1 ? i : i / scores_per_box);
    const auto* values = boxes.as<typename Shape::Coord>() + index * Shape::kValues;
    if constexpr (kRotated<Shape>) {
      return Shape::from(values);
    } else {
      return corners(values);
    }
  }

  template <class Coord>
  DETOPS_INLINE Box<Coord> corners(const Coord* v) const {
    if (format == BoxFormat::kCorners) return Box<Coord>::from(v);
    if (format == BoxFormat::kCentreAndSize) {
      return {v[0] - v[2] / 2, v[1] - v[3] / 2, v[0] + v[2] / 2, v[1] + v[3] / 2};
    }
    if (!Box<Coord>::from(v).finite()) return Box<Coord>::from(v);
    return {min_of(v[0], v[2]), min_of(v[1], v[3]), max_of(v[0], v[2]), max_of(v[1], v[3])};
  }
};

// Whether `box` can suppress, or be suppressed by, any box at all.
template <class Shape, class Coord>
DETOPS_INLINE bool can_overlap(const Shape& box, Coord iou_threshold) {
  if (iou_threshold < 0) return box.finite();
  const Coord area = box.area();
  const bool upright = kRotated<Shape> || box.bounds().width() > 0;
  return upright && area > 0 && area < kInfinity<Coord> && iou_threshold < 1;
}

// The bounds of Note [Box grid] assume areas that do not underflow, and tight bounds.
template <BoxShape Shape>
DETOPS_INLINE bool has_cells(const Shape& box) {
  using Limits = std::numeric_limits<typename Shape::Coord>;
  if constexpr (kRotated<Shape>) {
    if (min_of(box.bounds().width(), box.bounds().height()) < 1e5 * box.slack()) return false;
  }
  return box.area() >= Limits::min() / Limits::epsilon();
}

// The t of Note [Box grid]. The slack covers the rounding of the IoU, and cells would shrink to
// nothing towards 1.
template <class Coord>
Coord grid_threshold(Coord iou_threshold) {
  return min_of(iou_threshold * Coord(0.999) - Coord(1e-5), Coord(0.8));
}

// Of the sizes of two boxes that can suppress each other.
template <BoxShape Shape, class Coord>
Coord min_size_ratio(Coord iou_threshold) {
  return max_of(grid_threshold(iou_threshold) / (kRotated<Shape> ? 2 : 1), Coord(0));
}

struct Suppress {
  Candidates candidates;
  double iou_threshold;
  int limit;      // the most to keep per row, at least 1
  int64_t* kept;  // [rows, kept_stride]: indices in the order of selection; the rest is untouched
  int64_t kept_stride;
  int64_t* counts;  // [rows]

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
