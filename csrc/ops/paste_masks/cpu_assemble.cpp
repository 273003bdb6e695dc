#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/paste_masks/assemble_masks.h"
#include "ops/paste_masks/row_resizer.h"

namespace detops {
namespace {

constexpr int kRowsPerJob = 128;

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
  const int bands = ceil_div(masks.height, kRowsPerJob);
  with_type(ComputeTypes{}, prototypes.dtype, [&]<class Acc>(Acc) {
    parallel_for<Assembler<Acc>>(
        masks.count * bands, 0.3 * masks.area() / bands, [&](int64_t job, auto& assembler) {
          assembler.assemble(*this, job / bands, nth_span(job % bands, kRowsPerJob, masks.height));
        });
  });
}

}  // namespace detops
