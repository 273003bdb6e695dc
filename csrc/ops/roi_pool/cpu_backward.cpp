// A job owns a Block of channels of one image, so sums need no atomics and keep one order. If the
// image has enough boxes to repay a transpose, the job works on copies with those channels
// innermost.
#include "cpu/band.h"
#include "cpu/boxes_by_image.h"
#include "cpu/order.h"
#include "ops/roi_pool/roi_pool.h"

namespace detops {
namespace {

// Searching a Block costs kCostOfBlock times as much as searching one channel. Transposing costs
// kCyclesToTranspose for each pixel of the map.
constexpr double kCostOfBlock = 1.5, kCyclesToTranspose = 10;

template <class Acc, class Coord>
class Backward {
 public:
  static constexpr int kWidth = kLanes<Block<Acc>>;

  struct Scratch {
    Buffer<Acc> pixels, sums, gradients;
    Buffer<BinSpan> columns;
  };

  explicit Backward(const RoiPoolBackward& task)
      : rule_{task.pool},
        input_(task.pool.input),
        grad_(task.pool.bins),
        output_(task.grad_input),
        regions_(grad_.batch),
        cycles_(input_.batch),
        boxes_(place_boxes()) {}

  void run() const {
    const int64_t blocks = ceil_div(input_.channels, kWidth), jobs = input_.batch * blocks;
    const double search =
        kCostOfBlock * blocks * std::accumulate(cycles_.begin(), cycles_.end(), 0.0);
    parallel_for<Scratch>(
        jobs, (search + output_.numel()) / jobs, [&](int64_t job, Scratch& scratch) {
          const int64_t image = job / blocks, first = job % blocks * kWidth;
          const int channels = static_cast<int>(min_of<int64_t>(kWidth, input_.channels - first));
          if ((channels - kCostOfBlock) * cycles_[image] > kCyclesToTranspose * input_.area()) {
            return add_block(image, first, channels, scratch);
          }
          add_planes(image, first, channels, scratch);
        });
  }

 private:
  BoxesByImage place_boxes() {
    for (int64_t box = 0; box < grad_.batch; ++box) {
      const auto& region = regions_[box] = rule_.region_of(box);
      if (region.pooled()) cycles_[region.image] += rule_.cycles(region);
    }
    return {grad_.batch, input_.batch,
            [&](int64_t box) { return regions_[box].pooled() ? regions_[box].image : -1; }};
  }

  // Calls visit(bin, its row of bins, its column of bins).
  template <class Visit>
  DETOPS_INLINE void for_each_bin(int64_t box, Scratch& scratch, Visit visit) const {
    BinSpan* columns = scratch.columns.reserve(grad_.width);
    for (int j = 0; j < grad_.width; ++j) columns[j] = rule_.bin_span(regions_[box].x, j);
    for (int i = 0, bin = 0; i < grad_.height; ++i) {
      const BinSpan row = rule_.bin_span(regions_[box].y, i);
      for (int j = 0; j < grad_.width; ++j) visit(bin++, row, columns[j]);
    }
  }

  void add_planes(int64_t image, int64_t first, int channels, Scratch& scratch) const {
    fill_with_zeros(Strip::of_image(output_, image, first, channels, image));
    for (const int64_t box : boxes_[image]) {
      for_each_bin(box, scratch, [&](int, BinSpan row, BinSpan column) {
        if (row.members.empty() || column.members.empty()) return;
        for (int64_t channel = first; channel < first + channels; ++channel) {
          const auto pixels = Pixels<Acc, Acc>::of(input_, image, channel);
          const auto read = [&](int y, int x) { return pixels.read(pixels.row(y), x); };
          const auto best = rule_.template maximum<Acc, 2>(regions_[box], row, column, read);
          *output_.at<Acc>(image, channel, best.argmax[0], best.argmax[1]) +=
              *grad_.at<Acc>(box, channel, row.index, column.index);
        }
      });
    }
  }

  // Tracking an argmax would chain comparisons, and leave a scatter. Instead a second pass over the
  // bin hands each lane's gradient to the first pixel that its maximum does not beat.
  void add_block(int64_t image, int64_t channel, int channels, Scratch& scratch) const {
    using Pack = Block<Acc>;
    const int64_t row_length = int64_t{input_.width} * kWidth, size = input_.height * row_length;
    const Pixels<Acc, Pack> pixels{scratch.pixels.reserve(size), 0, row_length, kWidth, -1};
    const Pixels<Acc, Pack> sums{scratch.sums.reserve(size), 0, row_length, kWidth, -1};
    for (int y = 0; y < input_.height; ++y) {
      interleave(Strip::of_row(input_, image, channel, channels, y, {0, input_.width}),
                 pixels.at(pixels.row(y), 0), kWidth);
    }
    std::fill_n(sums.data, size, Acc(0));
    Acc* gradients = scratch.gradients.reserve(grad_.area() * kWidth);
    const auto read = [&](int y, int x) { return pixels.read(pixels.row(y), x); };
    for (const int64_t box : boxes_[image]) {
      interleave(Strip::of_image(grad_, box, channel, channels, box + 1), gradients, kWidth);
      for_each_bin(box, scratch, [&](int bin, BinSpan row, BinSpan column) {
        const Pack most = rule_.template maximum<Pack, 0>(regions_[box], row, column, read).value;
        Pack unspent = load<Pack>(gradients + bin * kWidth);
        for (int y = row.members.begin; y < row.members.end; ++y) {
          for (int x = column.members.begin; x < column.members.end; ++x) {
            const auto loses = Order<Pack>::beats(most, read(y, x));
            Acc* sum = sums.at(sums.row(y), x);
            store(sum, load<Pack>(sum) + Order<Pack>::choose(loses, Pack(0), unspent));
            unspent = Order<Pack>::choose(loses, unspent, Pack(0));
          }
        }
      });
    }
    deinterleave(sums.data, kWidth, Strip::of_image(output_, image, channel, channels, image));
  }

  const PixelMaximum<Coord> rule_;
  const Maps input_, grad_, output_;
  std::vector<Region<PixelAxis<Coord>>> regions_;
  std::vector<double> cycles_;  // to search one channel of each image
  const BoxesByImage boxes_;
};

}  // namespace

template <>
void RoiPoolBackward::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, pool.input.dtype, [&]<class Acc>(Acc) {
    with_type(ComputeTypes{}, pool.rois.dtype,
              [&]<class Coord>(Coord) { Backward<Acc, Coord>(*this).run(); });
  });
}

}  // namespace detops
