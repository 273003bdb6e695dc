#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/paste_masks/assemble_masks.h"
#include "ops/paste_masks/row_resizer.h"

namespace detops {
namespace {

// Every mask mixes the same prototypes, so all take their turn at a band while it is in cache.
int rows_per_band(const Maps& prototypes, int height) {
  constexpr double kCacheBytes = 512 << 10;
  const double row_bytes = 1.0 * prototypes.channels * prototypes.width * prototypes.dtype.bytes;
  const double rows = max_of(kCacheBytes / (row_bytes + 1), 4.0) * height / prototypes.height;
  return static_cast<int>(clamp<double>(rows, 1, 128));
}

template <class Acc>
class Assembler {
 public:
  void assemble(const AssembleMasks& task, int64_t index, Span rows) {
    const ByteMasks& masks = task.masks;
    masks.clear(index, rows);
    const MixedMask<Acc> mask = task.mask<Acc>(index);
    Acc* mixed = mixed_.reserve(task.prototypes.width);
    const auto row_of = [&](int y) {
      const Span xs = mask.box.columns;
      mix(mask, y,
          {mask.source_column(xs.begin).low,
           mask.next_column(mask.source_column(xs.end - 1).low) + 1},
          mixed);
      return [&](Sample<Acc> x) { return blend(mixed[x.low], mixed[mask.next_column(x.low)], x); };
    };
    resizer_.resize(mask, rows, row_of, [&](int y, Span columns, const Acc* line) {
      flag_above<Acc>(0, line, columns.size(), masks.row(index, y) + columns.begin);
    });
  }

 private:
  static void mix(const MixedMask<Acc>& mask, int y, Span columns, Acc* mixed) {
    const Maps& prototypes = mask.prototypes;
    const auto mix_from = [&]<class Pack>(Pack, int x) {
      const Acc* from = mask.first_prototype(y) + x;
      Pack sum(0);
      for (int64_t i = 0; i < prototypes.channels; ++i, from += prototypes.channel_stride) {
        sum = sum + Pack(mask.coefficients[i]) * load<Pack>(from);
      }
      store(mixed + x, sum);
    };
    // A last block that would leave the row moves back into it.
    const int last = prototypes.width - kLanes<Block<Acc>>;
    for (int x = columns.begin; x < columns.end; x += last < 0 ? 1 : kLanes<Block<Acc>>) {
      if (last < 0) {
        mix_from(Acc(), x);
      } else {
        mix_from(Block<Acc>(), min_of(x, last));
      }
    }
  }

  Buffer<Acc> mixed_;
  RowResizer<Acc, Acc> resizer_;
};

}  // namespace

template <>
void AssembleMasks::run<kTarget>(Context&) const {
  const int rows = rows_per_band(prototypes, masks.height), bands = ceil_div(masks.height, rows);
  const double cycles = 0.3 * masks.area() + 0.01 * prototypes.numel();
  with_type(ComputeTypes{}, prototypes.dtype, [&]<class Acc>(Acc) {
    parallel_for<Assembler<Acc>>(
        masks.count * bands, cycles / bands, [&](int64_t job, auto& assembler) {
          assembler.assemble(*this, job % masks.count,
                             nth_span(job / masks.count, rows, masks.height));
        });
  });
}

}  // namespace detops
