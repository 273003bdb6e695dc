// The boxes of each image, in their order.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "cpu/isa.h"

namespace detops {
inline namespace DETOPS_ISA {

class BoxesByImage {
 public:
  // A box whose image_of(box) is outside the batch is left out.
  template <class ImageOf>
  BoxesByImage(int64_t count, int64_t batch, ImageOf image_of) : starts_(batch + 2), boxes_(count) {
    const auto for_each_box = [&](auto visit) {
      for (int64_t box = 0; box < count; ++box) {
        if (const int64_t image = image_of(box); image >= 0 && image < batch) visit(box, image);
      }
    };
    for_each_box([&](int64_t, int64_t image) { ++starts_[image + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for_each_box([&](int64_t box, int64_t image) { boxes_[starts_[image + 1]++] = box; });
  }

  std::span<const int64_t> operator[](int64_t image) const {
    return {boxes_.data() + starts_[image], boxes_.data() + starts_[image + 1]};
  }

 private:
  std::vector<int64_t> starts_, boxes_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
