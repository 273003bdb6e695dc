// Chooses between our two routes and torch's convolution, by an estimate of each one's time.
//
// Note [Cost of a convolution]
// Times are in cycles of one core, which does two vectors of multiply-adds in each. torch computes
// directly and close to that peak, but on every call it first copies the weights, and planar maps
// too, into a blocked layout. Each step that we fuse is one more pass for it. Our routes pay for
// rounding up to whole vectors and tiles, and for packing. The constants were fitted on two Zen 5
// cores, and those of torch then lowered, so that a close call goes to torch; `python -m
// benchmarks.conv_sweep`, with and without `--backward`, checks them. The number of threads plays
// no part, so it never changes a result.
#pragma once

#include <optional>
#include <span>

#include "binding/dispatch.h"
#include "ops/conv2d/conv2d.h"

namespace detops {

enum class ConvRoute { kTorch, kDirect, kWinograd };

// The estimated cycles of each route. One that cannot be taken has infinitely many.
struct RouteCosts {
  double torch, direct, winograd;
  bool may_round;

  ConvRoute choose(std::optional<ConvRoute> forced) const {
    if (forced) {
      const double cycles = forced == ConvRoute::kWinograd ? winograd : direct;
      return cycles < kInfinity<double> ? *forced : ConvRoute::kTorch;
    }
    if (!is_timed_for_products(cpu_target())) return ConvRoute::kTorch;
    if (may_round && winograd < min_of(direct, torch)) return ConvRoute::kWinograd;
    return direct < torch ? ConvRoute::kDirect : ConvRoute::kTorch;
  }
};

// Only the sizes of a task count.
class ConvCost {
 public:
  explicit ConvCost(const Conv2d& task)
      : task_(task), lanes_(cpu_target() == Target::kAvx512 ? 16 : 8) {}

  // `passes` is the number of steps that we would fuse.
  RouteCosts of_forward(int passes) const {
    const double fused = passes * (0.6 * task_.output.numel() + 8'000);
    // On one thread, torch leaves these to its BLAS, which takes up to twice as long. Ultralytics
    // runs so on two cores, and so does each rank under torchrun.
    TorchsRates rates = kTorchsForward;
    if (task_.is_pointwise() && task_.input.batch < 16 && pixels() >= 512) {
      rates.usual.arithmetic *= 1.2;
    }
    return {torch(rates, task_.output) + fused, direct(),
            suits_winograd() ? winograd() : kInfinity<double>, may_round()};
  }

  // We compute this gradient as one convolution for each phase. See Note [Input gradient].
  RouteCosts of_input_gradient(std::span<const Conv2d> phases) const {
    const double per_weight = task_.taps() > 1 ? 3 : task_.channels_last ? 0 : 1.2;
    const double gathering = per_weight * weights() + 10'000;
    const double scattering = task_.y.stride * task_.x.stride > 1 ? 0.8 * task_.input.numel() : 0;
    double by_pixels = gathering + scattering;
    for (const Conv2d& phase : phases) by_pixels += ConvCost(phase).direct();
    return {torch(kTorchsInputGradient, task_.input), by_pixels,
            suits_winograd() ? gathering + ConvCost(phases[0]).winograd() : kInfinity<double>,
            may_round()};
  }

  RouteCosts of_weight_gradient() const {
    const double depth = task_.depth();
    const double copies =
        pixels() * whole(outputs()) + (task_.channels_last ? 2.2 : 1.1) * copy_of_windows();
    const double by_pixels = 1.25 * arithmetic(pixels() * depth * columns(outputs())) +
                             1.2 * depth * whole(outputs()) + copies + 60'000;
    // For channels_last, torch has a fast kernel only with AVX-512.
    TorchsRates rates = kTorchsWeightGradient;
    if (task_.channels_last && lanes_ == 8) rates.usual.arithmetic *= 1.3;
    return {torch(rates, task_.channels_last ? task_.weight : task_.input), by_pixels,
            suits_winograd() ? 1.25 * winograd() : kInfinity<double>, may_round()};
  }

 private:
  // The time of one of torch's routes: a factor on the arithmetic, and cycles for each weight, for
  // each number of a planar map, and for the call.
  struct Rates {
    double arithmetic, weight, planar, call;
  };

  // torch leaves the smallest calls to its matrix product, which packs nothing.
  struct TorchsRates {
    Rates usual, smallest;
  };

  static constexpr TorchsRates kTorchsForward{{1.1, 1, 1, 100'000}, {1.5, 0.25, 0, 20'000}};
  static constexpr TorchsRates kTorchsInputGradient{{1.05, 1, 1.3, 220'000}, {2.5, 0.3, 0, 40'000}};
  static constexpr TorchsRates kTorchsWeightGradient{{1.2, 1.8, 0.8, 250'000},
                                                     {1.4, 0.6, 0, 40'000}};

  bool suits_winograd() const {
    const auto fits = [](ConvAxis axis) {
      return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    return fits(task_.y) && fits(task_.x);
  }

  // Whether Winograd's rounding is acceptable. Convolutions of a few channels are used to count and
  // to dilate masks, where whole numbers must stay exact.
  bool may_round() const { return min_of(inputs(), outputs()) >= 16; }

  double inputs() const { return task_.input.channels; }
  double outputs() const { return task_.output.channels; }
  double weights() const { return task_.weight.numel(); }
  double pixels() const { return 1.0 * task_.output.batch * task_.output.area(); }
  double whole(double count) const { return std::ceil(count / lanes_) * lanes_; }
  double arithmetic(double multiply_adds) const { return multiply_adds / (2 * lanes_); }

  // With one vector of sums in each row, the additions wait for each other.
  double columns(double count) const { return max_of(whole(count), 1.5 * lanes_); }

  // The share of the taps along an axis that meet the map. torch skips most of the others.
  static double live_share(ConvAxis axis, int size, int outputs) {
    double live = 0;
    for (int tap = 0; tap < axis.kernel; ++tap) {
      const int first = axis.position(0, tap), end = axis.position(outputs, tap);
      live += max_of(min_of(end, size) - max_of(first, 0), 0);
    }
    return live / axis.kernel / outputs / axis.stride;
  }

  // The cycles of torch's route. `fresh` are the maps that torch must allocate.
  double torch(const TorchsRates& both, const Maps& fresh) const {
    const double input = task_.input.numel(), output = task_.output.numel();
    const bool is_smallest =
        task_.input.batch == 1 && input <= 20'480 && max_of(task_.y.kernel, task_.x.kernel) <= 3;
    const Rates& rates = is_smallest ? both.smallest : both.usual;
    double work = rates.arithmetic * arithmetic(pixels() * weights());
    if (!is_smallest) {
      work *= live_share(task_.y, task_.input.height, task_.output.height) *
              live_share(task_.x, task_.input.width, task_.output.width);
      // On maps of one pixel, neither its convolution nor its matrix product is near the peak.
      work *= task_.output.area() == 1 ? 1.3 : task_.channels_last ? 1 : 1.05;
    }
    // malloc hands blocks of this size back to the system, so their pages fault anew.
    const double faults = fresh.numel() >= 8 << 20 ? 10.0 * fresh.numel() : 0;
    // torch reads an input of up to three channels in place.
    const double copied = output + (task_.input.channels > 3) * input;
    const double maps = task_.channels_last ? 0 : rates.planar * copied;
    return work + rates.weight * weights() + maps + faults + rates.call;
  }

  double copy_of_windows() const {
    const double depth = task_.depth();
    if (task_.channels_last) return pixels() * (16 * task_.y.kernel + 4 * depth / lanes_);
    const double row = task_.is_pointwise() ? task_.output.area() : task_.output.width;
    const double pieces = pixels() / row * std::ceil(row / lanes_);
    return pieces * depth * (task_.x.stride == 1 ? 5.5 : task_.x.stride == 2 ? 12 : 2 * lanes_);
  }

  double direct() const {
    const double depth = task_.depth(), rest = 0.6 * task_.output.numel() + 40'000;
    if (task_.channels_last) {
      const double copy = task_.is_pointwise() ? 0.15 * task_.input.numel() : copy_of_windows();
      return 1.2 * arithmetic(pixels() * depth * columns(outputs())) +
             1.2 * depth * whole(outputs()) + copy + rest;
    }
    return 1.2 * arithmetic(task_.output.batch * columns(task_.output.area()) * weights()) +
           0.15 * weights() + copy_of_windows() + rest;
  }

  double winograd() const {
    const double tiles = 1.0 * task_.output.batch * ceil_div(task_.output.height, 4) *
                         ceil_div(task_.output.width, 4);
    const double per_channel = task_.channels_last ? 28 : 40;
    return 1.3 * arithmetic(36 * tiles * inputs() * columns(outputs())) +
           tiles * per_channel * (whole(inputs()) + whole(outputs())) +
           310 * inputs() * whole(outputs()) / lanes_ + 80'000;
  }

  const Conv2d& task_;
  double lanes_;
};

}  // namespace detops
