#include <ATen/Context.h>
#include <ATen/ops/_unsafe_view.h>

#include <numeric>

#include "binding/binding.h"
#include "binding/channels.h"
#include "ops/deformable_attention/deformable_attention.h"

namespace detops {
namespace {

// The validated inputs of one call, as kernels take them.
class AttentionCall {
 public:
  AttentionCall(const Checks& check, const at::Tensor& value,
                const std::optional<at::Tensor>& spatial_shapes, at::IntArrayRef listed_shapes,
                const at::Tensor& locations, const at::Tensor& weights,
                at::OptionalIntArrayRef points_per_level, std::string_view method) {
    check.shape("value", value, {"B", "S", "heads", "D"});
    check.floating("value", value);
    check.within("a number of pixels", value.size(1), 0, kMaxSampledPixels);
    check.within("a number of heads", value.size(2), 0, kMaxSampledChannels);
    check.within("a head width", value.size(3), 0, kMaxSampledChannels);
    check.within("heads x D", value.size(2) * padded_count(value.size(3)), 0, kMaxSampledChannels);
    task.discrete = check.option<bool>("method", method, {{"bilinear", false}, {"discrete", true}});
    const std::vector<int64_t> sides = read_sides(check, spatial_shapes, listed_shapes);
    const int64_t batch = value.size(0), heads = value.size(2), levels = std::ssize(sides) / 2;
    check.within("a number of levels", levels, 1, Attention::kMaxLevels);

    std::vector<int64_t> points;
    if (points_per_level) {
      points = points_per_level->vec();
      check.expect(std::ssize(points) == levels, "one of points_per_level for each of the ", levels,
                   " levels of spatial_shapes, got ", *points_per_level);
      for (const int64_t count : points) check.within("points_per_level", count, 0, kMaxSide);
      const int64_t total = std::accumulate(points.begin(), points.end(), int64_t{0});
      check.shape("sampling_locations", locations, {batch, "Q", heads, total, 2});
      check.shape("attention_weights", weights, {batch, locations.size(1), heads, total});
    } else {
      check.shape("sampling_locations", locations, {batch, "Q", heads, levels, "P", 2});
      check.within("a number of points", locations.size(4), 0, kMaxSide);
      points.assign(levels, locations.size(4));
      check.shape("attention_weights", weights,
                  {batch, locations.size(1), heads, levels, points[0]});
    }
    check.floating("sampling_locations", locations);
    check.floating("attention_weights", weights);
    place_levels(check, sides, points, value.size(1));

    // Geometry is never narrowed, so float64 anywhere makes everything float64.
    const at::ScalarType acc = c10::promoteTypes(acc_type(value), acc_type(locations, weights));
    value_ = with_padded_channels(acc == at::kDouble ? value.to(acc) : value);
    locations_ = as_aligned(locations.to(acc));
    weights_ = weights.to(acc).contiguous();
    task.value = array_of(value_);
    task.locations = array_of(locations_);
    task.weights = array_of(weights_);
    task.batch = batch;
    task.queries = locations.size(1);
    task.heads = static_cast<int>(heads);
    task.channels = static_cast<int>(value_.size(3));
  }

  const at::Tensor& value() const { return value_; }
  at::TensorOptions acc_options() const { return weights_.options(); }

  Attention task{};

 private:
  static std::vector<int64_t> read_sides(const Checks& check,
                                         const std::optional<at::Tensor>& tensor,
                                         at::IntArrayRef listed) {
    check.expect(listed.size() % 2 == 0 && (!tensor || listed.empty()),
                 "spatial_shapes as a tensor, or else as a height and a width per level");
    if (!tensor) return listed.vec();
    // It may stay on the CPU beside values on a GPU, which spares a synchronisation.
    const Checks on_its_device = check.on(*tensor);
    on_its_device.shape("spatial_shapes", *tensor, {"L", 2});
    check.expect(!tensor->is_floating_point(), "spatial_shapes of an integer dtype, got ",
                 tensor->scalar_type());
    const at::Tensor sides = tensor->to(at::kCPU, at::kLong).contiguous();
    return {sides.const_data_ptr<int64_t>(), sides.const_data_ptr<int64_t>() + sides.numel()};
  }

  void place_levels(const Checks& check, at::IntArrayRef sides, at::IntArrayRef points,
                    int64_t pixels) {
    int64_t area = 0;
    for (const int64_t side : sides) check.within("spatial_shapes", side, 0, kMaxSide);
    for (size_t i = 0; i < points.size(); ++i) area += sides[2 * i] * sides[2 * i + 1];
    check.expect(area == pixels, "spatial_shapes whose areas add up to the ", pixels,
                 " pixels of value, got ", area, " from the heights and widths ", sides);
    for (const int64_t count : points) {
      AttentionLevel& level = task.levels[task.level_count];
      level = {.height = static_cast<int>(sides[2 * task.level_count]),
               .width = static_cast<int>(sides[2 * task.level_count + 1]),
               .first_pixel = task.pixels,
               .points = {task.points, task.points + static_cast<int>(count)}};
      task.pixels += level.height * level.width;
      task.points = level.points.end;
      ++task.level_count;
    }
  }

  at::Tensor value_, locations_, weights_;
};

at::Tensor deformable_attention(const at::Tensor& value,
                                const std::optional<at::Tensor>& spatial_shapes,
                                at::IntArrayRef listed_shapes, const at::Tensor& locations,
                                const at::Tensor& weights, at::OptionalIntArrayRef points_per_level,
                                std::string_view method) {
  const Checks check("multi_scale_deformable_attention", value);
  const AttentionCall call(check, value, spatial_shapes, listed_shapes, locations, weights,
                           points_per_level, method);
  const Attention& task = call.task;
  const at::Tensor output =
      allocate({task.batch, task.queries, task.heads, task.channels}, call.value().options());
  if (task.points == 0) {
    output.zero_();
  } else if (output.numel() > 0) {
    run(check.device(), AttentionForward{.inputs = task, .output = array_of(output)});
  }
  // Autograd would forbid changing a true view in place.
  return at::_unsafe_view(without_padding(output, value.size(3), value.scalar_type()),
                          {task.batch, task.queries, task.heads * value.size(3)});
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> deformable_attention_backward(
    const at::Tensor& grad, const at::Tensor& value,
    const std::optional<at::Tensor>& spatial_shapes, at::IntArrayRef listed_shapes,
    const at::Tensor& locations, const at::Tensor& weights,
    at::OptionalIntArrayRef points_per_level, std::string_view method) {
  const Checks check("_multi_scale_deformable_attention_backward", value);
  const AttentionCall call(check, value, spatial_shapes, listed_shapes, locations, weights,
                           points_per_level, method);
  const Attention& task = call.task;
  check.shape("grad", grad, {task.batch, task.queries, task.heads * value.size(3)});
  check.floating("grad", grad);
  const at::Tensor incoming = with_padded_channels(
      grad.reshape({task.batch, task.queries, task.heads, value.size(3)}).to(call.value().dtype()));
  const at::Tensor grad_value = allocate(call.value().sizes(), call.acc_options());
  const at::Tensor grad_locations = allocate(locations.sizes(), call.acc_options());
  const at::Tensor grad_weights = allocate(weights.sizes(), call.acc_options());
  run(check.device(),
      AttentionBackward{.inputs = task,
                        .grad_output = array_of(incoming),
                        .grad_value = array_of(grad_value),
                        .grad_locations = array_of(grad_locations),
                        .grad_weights = array_of(grad_weights),
                        .deterministic = at::globalContext().deterministicAlgorithms()});
  if (task.discrete) grad_locations.zero_();
  return {without_padding(grad_value, value.size(3), value.scalar_type()),
          grad_locations.to(locations.dtype()), grad_weights.to(weights.dtype())};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "multi_scale_deformable_attention(Tensor value, Tensor? spatial_shapes, "
         "SymInt[] listed_shapes, Tensor sampling_locations, Tensor attention_weights, "
         "int[]? points_per_level=None, str method='bilinear') -> Tensor",
         TORCH_FN(deformable_attention));
  define(m,
         "_multi_scale_deformable_attention_backward(Tensor grad, Tensor value, "
         "Tensor? spatial_shapes, SymInt[] listed_shapes, Tensor sampling_locations, "
         "Tensor attention_weights, int[]? points_per_level, str method) "
         "-> (Tensor, Tensor, Tensor)",
         TORCH_FN(deformable_attention_backward));
}

}  // namespace detops
