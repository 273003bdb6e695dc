#include <ATen/ops/from_blob.h>

#include "binding/binding.h"
#include "binding/box_formats.h"
#include "binding/masks.h"
#include "ops/masks/masks.h"

namespace detops {
namespace {

at::Tensor masks_to_boxes(const at::Tensor& masks) {
  const Checks check("masks_to_boxes", masks);
  check.tensor("masks", masks, Elements::kNumbersOrBool);
  const at::TensorOptions options = masks.options().dtype(at::kFloat);
  if (masks.numel() == 0) return allocate({0, 4}, options);  // of any shape, as in torchvision
  check_mask_sizes(check, "masks", masks);
  const at::Tensor flags = masks.scalar_type() == at::kByte ? masks : masks.to(at::kBool);
  const bool transposed = is_column_major(flags);
  const at::Tensor dense = (transposed ? flags.mT() : flags).contiguous();
  const at::Tensor boxes = allocate({masks.size(0), 4}, options);
  run(check.device(), PackMasks{.masks = byte_masks_of(dense),
                                .packed = {},
                                .boxes = nullptr,
                                .corners = array_of(boxes).as<Box<float>>()});
  if (transposed) boxes.view({-1, 2}).copy_(boxes.view({-1, 2}).flip(1));
  return boxes;
}

at::Tensor mask_overlap(const at::Tensor& masks1, const at::Tensor& masks2,
                        std::string_view metric) {
  const Checks check("mask_overlap", masks1);
  check_masks(check, "masks1", masks1);
  check_masks(check, "masks2", masks2);
  // An empty set may have any height and width, since decode_rle cannot know them.
  if (masks1.size(0) > 0 && masks2.size(0) > 0) {
    check.shape("masks2", masks2, {"M", masks1.size(1), masks1.size(2)}, Elements::kNumbersOrBool);
  }
  const Metric chosen = metric_named(check, metric, BoxFormat::kMask);
  const at::Tensor output =
      allocate({masks1.size(0), masks2.size(0)}, masks1.options().dtype(at::kFloat));
  if (output.numel() == 0) return output;
  const bool transposed = is_column_major(masks1.size(0) >= masks2.size(0) ? masks1 : masks2);
  const auto pack = [&](const at::Tensor& masks) {
    return Packing(transposed ? masks.mT() : masks);
  };
  const Packing first = pack(masks1), second = masks1.is_same(masks2) ? first : pack(masks2);
  run(check.device(), MaskOverlap{.first = first.masks,
                                  .second = second.masks,
                                  .first_boxes = array_of(first.boxes).as<MaskBox<double>>(),
                                  .second_boxes = array_of(second.boxes).as<MaskBox<double>>(),
                                  .rows = masks1.size(0),
                                  .columns = masks2.size(0),
                                  .metric = chosen,
                                  .output = output.data_ptr<float>()});
  return output;
}

std::vector<std::string> encode_rle(const at::Tensor& masks) {
  const Checks check("encode_rle", masks);
  check_masks(check, "masks", masks);
  check_rle_size(check, "masks", masks.size(1), masks.size(2));
  // Rows this short cost more to visit than to transpose.
  const bool transposed = is_column_major(masks) || masks.size(2) < 8;
  const at::Tensor dense = (transposed ? masks.mT() : masks).contiguous();
  std::vector<std::string> texts(masks.size(0));
  run(check.device(),
      EncodeRle{.masks = byte_masks_of(dense), .transposed = transposed, .texts = texts.data()});
  return texts;
}

template <class T>
at::Tensor moved_to(at::Device device, std::vector<T>& values) {
  return at::from_blob(values.data(), {std::ssize(values)}, c10::CppTypeToScalarType<T>::value)
      .to(device);
}

// An item has a text, or else a list of runs. All are checked before the masks are allocated.
at::Tensor decode_rle(const std::vector<std::string>& texts,
                      const std::vector<std::vector<int64_t>>& lists, int64_t height, int64_t width,
                      const at::Tensor& like) {
  constexpr int64_t kMaxBytes = int64_t{1} << 36;
  const Checks check("decode_rle", like);
  const int64_t count = std::ssize(texts);
  check.expect(std::ssize(lists) == count, "as many lists as texts");
  const auto require = [&](bool holds, int64_t item, const auto&... fault) {
    TORCH_CHECK_VALUE(holds, "detops::decode_rle: item ", item, " is malformed: ", fault...);
  };
  require(min_of(height, width) >= 0 && max_of(height, width) <= kMaxSide &&
              height * width <= kMaxRlePixels,
          0, "its size ", height, " x ", width, " is negative, or has more than ", kMaxSide,
          " pixels a side or ", kMaxRlePixels, " in all");
  const auto pixels = static_cast<int32_t>(height * width);
  std::vector<int32_t> boundaries;
  std::vector<int64_t> starts{0};
  for (int64_t i = 0; i < count; ++i) {
    const std::string fault = lists[i].empty() ? read_rle(texts[i], pixels, boundaries)
                                               : read_rle(lists[i], pixels, boundaries);
    require(fault.empty(), i, fault);
    require(std::ssize(boundaries) - starts.back() <= INT32_MAX, i, "it has too many runs");
    TORCH_CHECK_VALUE((i + 1) * pixels <= kMaxBytes, "detops::decode_rle: from item ", i,
                      " on, masks of ", height, " x ", width, " would take more than 64 GiB");
    starts.push_back(std::ssize(boundaries));
  }
  const auto [masks, zeroed] =
      allocate_canvas({count, height, width}, like.options().dtype(at::kBool));
  if (masks.numel() == 0) return masks;
  const at::Tensor flips = moved_to(like.device(), boundaries);
  const at::Tensor firsts = moved_to(like.device(), starts);
  run(check.device(), DecodeRle{.boundaries = flips.const_data_ptr<int32_t>(),
                                .starts = firsts.const_data_ptr<int64_t>(),
                                .masks = byte_masks_of(masks, zeroed)});
  return masks;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define_without_gradient(m, "masks_to_boxes(Tensor masks) -> Tensor", TORCH_FN(masks_to_boxes));
  define_without_gradient(m,
                          "mask_overlap(Tensor masks1, Tensor masks2, str metric='iou') -> Tensor",
                          TORCH_FN(mask_overlap));
  define_without_gradient(m, "_encode_rle(Tensor masks) -> str[]", TORCH_FN(encode_rle));
  define_without_gradient(
      m, "_decode_rle(str[] texts, int[][] lists, int height, int width, Tensor like) -> Tensor",
      TORCH_FN(decode_rle));
}

}  // namespace detops
