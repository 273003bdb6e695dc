// The loss is computed in tiles that stay in the first-level cache. Narrow dtypes are widened into
// a tile, and labels become a one-hot tile, so a single loop does all the arithmetic.
#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/vec_math.h"
#include "ops/focal_loss/focal_loss.h"

namespace detops {
namespace {

constexpr int kTile = 1024;

template <class Acc>
class FocalTile {
 public:
  using V = Vec<Acc>;
  using Terms = FocalTerms<V, VecMath<Acc>>;

  // Returns the sum of the losses, if the task wants sums.
  double process(const FocalLoss& task, int64_t first) {
    first_ = first;
    count_ = static_cast<int>(min_of<int64_t>(kTile, task.count - first));
    const Acc* logits = read(task.logits, logits_);
    const Acc* targets = task.labels ? one_hot(task) : read(task.targets, targets_);
    const bool in_place = !task.sums && is_direct(task.output);
    Acc* out = in_place ? task.output.as<Acc>() + first : results_;

    const auto settings = task.settings<Terms>();
    const auto fill = [&](auto result) {
      for (int i = 0, end = count_; i < end; i += kLanes<V>) {
        prefetch<V>(logits + i + kTile);
        store(out + i, result(Terms(load<V>(logits + i), load<V>(targets + i), settings), i));
      }
    };
    if (task.grad.data == nullptr) {
      fill([](const Terms& terms, int) { return terms.loss(); });
    } else {
      const Acc* grads = task.one_grad ? grads_ : read(task.grad, grads_);
      const int step = !task.one_grad;
      if (task.one_grad) store(grads_, V(*task.grad.as<Acc>()));
      fill([&](const Terms& terms, int i) { return terms.slope() * load<V>(grads + i * step); });
    }

    if (task.ignores) clear_ignored_rows(task, out);
    if (task.sums) return sum_of_results();
    if (!in_place) write_results(task.output);
    return 0;
  }

 private:
  bool is_direct(Array array) const { return array.dtype == kDType<Acc> && count_ == kTile; }

  const Acc* read(Array array, Acc* buffer) const {
    if (is_direct(array)) return array.as<Acc>() + first_;
    with_type(FloatsWithAcc<Acc>{}, array.dtype, [&]<class T>(T) {
      const T* from = array.as<T>() + first_;
      vectorize<Acc>(count_, [&]<class Pack>(Pack, int64_t i) {
        __builtin_prefetch(from + i + kTile);
        store(buffer + i, load<Pack>(from + i));
      });
    });
    std::fill(buffer + count_, buffer + round_up(count_, kLanes<V>), 0);
    return buffer;
  }

  void write_results(Array output) const {
    with_type(FloatsWithAcc<Acc>{}, output.dtype, [&]<class T>(T) {
      T* to = output.as<T>() + first_;
      int i = 0;
      for (; i + kLanes<Block<Acc>> <= count_; i += kLanes<Block<Acc>>) {
        store_as(to + i, load<Block<Acc>>(results_ + i), /*stream=*/false);
      }
      for (; i < count_; ++i) to[i] = convert<T>(results_[i]);
    });
  }

  // Calls visit(label, where its row starts) for the rows that reach into the tile.
  template <class Visit>
  DETOPS_INLINE void for_each_row(const FocalLoss& task, Visit visit) const {
    const int classes = task.classes;
    const int64_t* label = task.labels + first_ / classes;
    for (int start = -static_cast<int>(first_ % classes); start < count_; start += classes) {
      visit(*label++, start);
    }
  }

  const Acc* one_hot(const FocalLoss& task) {
    std::fill_n(targets_, round_up(count_, kLanes<V>), 0);
    for_each_row(task, [&](uint64_t label, int start) {
      const uint64_t at = start + label;
      if (label < static_cast<uint64_t>(task.classes) && at < kTile) targets_[at] = 1;
    });
    return targets_;
  }

  void clear_ignored_rows(const FocalLoss& task, Acc* out) const {
    for_each_row(task, [&](int64_t label, int start) {
      if (!task.is_ignored(label)) return;
      std::fill(out + max_of(start, 0), out + min_of(start + task.classes, count_), 0);
    });
  }

  double sum_of_results() {
    using B = Block<Acc>;
    const int end = round_up(count_, kLanes<B>);
    std::fill(results_ + count_, results_ + end, 0);
    B sums(0);
    for (int i = 0; i < end; i += kLanes<B>) sums = sums + load<B>(results_ + i);
    store(results_, sums);
    double halves[2] = {};
    for (int i = 0; i < kLanes<B>; ++i) halves[i % 2] += results_[i];
    return halves[0] + halves[1];
  }

  int64_t first_;
  int count_;
  alignas(kCacheLine) Acc logits_[kTile], targets_[kTile], grads_[kTile], results_[kTile];
};

}  // namespace

template <>
void FocalLoss::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, acc_dtype(logits.dtype), [&]<class Acc>(Acc) {
    const double cycles = 2.0 * min_of<int64_t>(count, kElementsPerSum);
    parallel_for(ceil_div(count, kElementsPerSum), cycles, [&](int64_t job, Stateless) {
      FocalTile<Acc> tile;
      double sum = 0;
      const int64_t end = min_of(count, (job + 1) * kElementsPerSum);
      for (int64_t i = job * kElementsPerSum; i < end; i += kTile) sum += tile.process(*this, i);
      if (sums) sums[job] = sum;
    });
  });
}

}  // namespace detops
