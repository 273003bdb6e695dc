// The gradient of separable pooling, without floating-point atomics and without a zero fill.
//
// A block owns an 8 x 8 tile of the map for 64 channels. It looks up the patches of bins that touch
// the tile, adds them in the order of their boxes, and writes each element once. A warp has one row
// of the tile, with channels across its lanes. So all its threads take the same branches, and it
// reads the bins that it needs straight from a channels_last gradient, at its own pace.
#include <algorithm>

#include "cuda/indexing.cuh"
#include "cuda/separable.cuh"

namespace detops::cuda {
namespace {

constexpr int kTile = 8;   // pixels per axis
constexpr int kPatch = 8;  // the most bins per axis
constexpr int kChannelsPerLane = 2, kTileChannels = kChannelsPerLane * kWarp;
constexpr int kPatchesAtOnce = kThreads / (2 * kPatch), kColumnsAtOnce = 4;
static_assert(kWarps == kTile);

// Sets of boxes, with a bit for each box. Each map has the set of the boxes on it. Each pair of a
// patch row and a tile row has the set of the boxes whose patch row touches that tile row, and
// likewise for columns. Intersecting three sets gives the boxes in which a patch touches a tile.
struct BoxSets {
  int patch_side, patch_rows, patch_columns;
  int levels, tiles;  // tiles: along the longest side
  int64_t maps;
  int words = 0;  // per set
  unsigned* bits = nullptr;

  int64_t count() const { return maps + int64_t{patch_rows + patch_columns} * tiles; }

  __device__ unsigned* on_map(int64_t image, int level) const {
    return bits + (image * levels + level) * words;
  }

  __device__ unsigned* meeting(bool across, int patch, int tile) const {
    return bits + (maps + int64_t{across ? patch_rows + patch : patch} * tiles + tile) * words;
  }
};

// A thread per row or column of bins.
template <class Acc>
struct FillBoxSets {
  TapTable table;
  BoxSets sets;

  __device__ void operator()(int64_t box) const {
    const int bin = unravel(box, table.bins());
    const TabulatedBox region = table.boxes[box];
    const auto join = [&](unsigned* set) { atomicOr(set + box / kWarp, 1u << box % kWarp); };
    if (bin == 0 && region.status == RoiStatus::kPooled) {
      join(sets.on_map(region.image, region.level));
    }
    const Taps<Acc> taps = table.of_bin<Acc>(box, bin);
    if (taps.count == 0) return;
    const bool across = bin >= table.rows;
    const int patch = (across ? bin - table.rows : bin) / sets.patch_side;
    const int last = taps.first[taps.count - 1].pixel / kTile;
    for (int tile = taps.first[0].pixel / kTile; tile <= last; ++tile) {
      join(sets.meeting(across, patch, tile));
    }
  }
};

// Copies maps to channels_last, with zeros up to a whole number of vectors.
template <class T>
struct Interleave {
  Maps source, target;
  ElementOrder<int64_t> order;

  __device__ void operator()(int64_t index) const {
    const auto [image, group, y, x] = order.at(index);
    const int64_t channel = group * Vector<T>::kSize;
    const T* first = source.at<T>(image, channel, y, x);
    Vector<T> values{};
    DETOPS_UNROLL
    for (int c = 0; c < Vector<T>::kSize; ++c) {
      if (channel + c < source.channels) values.value[c] = first[c * source.channel_stride];
    }
    *reinterpret_cast<Vector<T>*>(target.at<T>(image, channel, y, x)) = values;
  }
};

struct Tile {
  int level, image, slice;
  int channel;      // the first pooled one
  int row, column;  // in tiles
};

// Numbers the blocks. The coarsest level comes first: its tiles meet the most boxes, and must not
// be the last to start.
class TileOrder {
 public:
  TileOrder(const Pyramid& maps, int64_t channels, int64_t slices)
      : slices_(slices), groups_(ceil_div(channels, kTileChannels)) {
    for (int i = maps.levels - 1; i >= 0; --i) {
      const Maps& level = maps.level[i];
      const int rows = ceil_div(level.height, kTile), columns = ceil_div(level.width, kTile);
      levels_[i] = {static_cast<int>(count_), Divisor<int>(rows), Divisor<int>(columns)};
      count_ += level.batch * ceil_div(channels, kTileChannels) * rows * columns * slices;
    }
  }

  int64_t count() const { return count_; }

  __device__ Tile at(int block) const {
    Tile tile{};
    while (block < levels_[tile.level].first) ++tile.level;
    const Level& level = levels_[tile.level];
    tile.image = block - level.first;
    tile.slice = slices_.unravel(tile.image);
    tile.column = level.columns.unravel(tile.image);
    tile.row = level.rows.unravel(tile.image);
    tile.channel = kTileChannels * groups_.unravel(tile.image);
    return tile;
  }

 private:
  struct Level {
    int first;
    Divisor<int> rows, columns;
  };

  Level levels_[kMaxLevels]{};
  Divisor<int> slices_, groups_;
  int64_t count_ = 0;
};

struct Gradients {
  Maps pooled;  // channels_last, in whole pairs
  TapTable table;
  BoxSets sets;
  Pyramid maps;
  TileOrder tiles;
  int slices;        // channels of the maps per pooled channel
  bool accumulates;  // whether the maps hold the gradient of earlier boxes
  // A tile reads a word for every 32 boxes of every patch. A slice has only one patch.
  int words_per_tile;
  Divisor<int> words, patch_columns;
};

// The patches that touch a tile, among those of kThreads words of the box sets.
struct Hits {
  unsigned boxes[kThreads];
  int before[kThreads];  // how many the earlier words have

  struct Word {
    int index, patch_row, patch_column;
  };

  static __device__ Word word_at(const Gradients& call, const Tile& tile, int number) {
    const int index = call.words.unravel(number);
    int row = number + tile.slice;
    const int column = call.patch_columns.unravel(row);
    return {index, row, column};
  }

  // Returns how many there are.
  __device__ int find(const Gradients& call, const Tile& tile, int first_word) {
    unsigned mine = 0;
    if (const int number = first_word + threadIdx.x; number < call.words_per_tile) {
      const Word word = word_at(call, tile, number);
      mine = call.sets.on_map(tile.image, tile.level)[word.index] &
             call.sets.meeting(false, word.patch_row, tile.row)[word.index] &
             call.sets.meeting(true, word.patch_column, tile.column)[word.index];
    }
    if (!__syncthreads_or(mine != 0)) return 0;
    const PrefixSum sum = block_prefix_sum(__popc(mine));
    boxes[threadIdx.x] = mine;
    before[threadIdx.x] = sum.before;
    return sum.total;
  }

  struct Hit {
    int box, row, column;  // of its first bin
  };

  __device__ Hit at(const Gradients& call, const Tile& tile, int first_word, int rank) const {
    const int read = min_of(kThreads, call.words_per_tile - first_word);
    const int thread = first_where({1, read}, [&](int i) { return before[i] > rank; }) - 1;
    unsigned rest = boxes[thread];
    DETOPS_ROLLED_ON_GPU
    for (int i = before[thread]; i < rank; ++i) rest &= rest - 1;
    const Word word = word_at(call, tile, first_word + thread);
    return {word.index * kWarp + __ffs(rest) - 1, word.patch_row * call.sets.patch_side,
            word.patch_column * call.sets.patch_side};
  }
};

// Up to 8 x 8 bins of one box, and their weights on the tile: along y, and then along x.
template <class Acc>
struct Patch {
  Vector<Acc, kTile> weights[2][kPatch];
  // For each bin, a bit for each pixel of the tile that it touches. A weight of zero could not
  // replace these bits, since it would spread a NaN gradient to the other pixels.
  Vector<uint8_t, kPatch> pixels[2];
  int first_column, end_column;  // of the bins that touch the tile
  int64_t offset;                // in the gradient

  // A bit for each row of bins that touches row y. The product gathers a bit from each byte.
  __device__ unsigned bin_rows_on(int y) const {
    return (std::bit_cast<uint64_t>(pixels[0]) >> y & 0x0101010101010101) * 0x0102040810204080 >>
           56;
  }

  // Stores the weights and `pixels` of one row or column of bins, and returns those bits.
  __device__ unsigned weigh(Taps<Acc> taps, int first_pixel, int axis, int bin) {
    // No pixel comes twice, so those in the tile are among the next eight taps.
    const int first = first_where({0, taps.count > kTile ? taps.count : 0},
                                  [&](int k) { return taps.first[k].pixel >= first_pixel; });
    unsigned bits = 0;
    DETOPS_UNROLL
    for (int k = first; k < first + kTile; ++k) {
      const Tap<Acc> tap = k < taps.count ? taps.first[k] : Tap<Acc>{-1, 0};
      const unsigned pixel = tap.pixel - first_pixel;
      if (pixel >= kTile) continue;
      weights[axis][bin].value[pixel] = tap.weight;
      bits |= 1u << pixel;
    }
    pixels[axis].value[bin] = static_cast<uint8_t>(bits);
    return bits;
  }
};

// Half a warp prepares each patch, with a thread per row and column of bins.
template <class Acc>
__device__ __forceinline__ void weigh_patches(const Gradients& call, const Tile& tile,
                                              const Hits& hits, int first_word, Span ranks,
                                              Patch<Acc> (&patches)[kPatchesAtOnce]) {
  const int slot = threadIdx.x / (2 * kPatch), across = threadIdx.x / kPatch % 2;
  const int nth = threadIdx.x % kPatch;
  Patch<Acc>& patch = patches[slot];
  unsigned pixels = 0;
  if (slot < ranks.size()) {
    const Hits::Hit hit = hits.at(call, tile, first_word, ranks.begin + slot);
    const TapTable& table = call.table;
    const int bin = nth + (across ? table.rows + hit.column : hit.row);
    const bool exists = nth < call.sets.patch_side && bin < (across ? table.bins() : table.rows);
    Taps<Acc> taps = table.of_bin<Acc>(hit.box, exists ? bin : 0);
    if (!exists) taps.count = 0;
    pixels = patch.weigh(taps, kTile * (across ? tile.column : tile.row), across, nth);
    if (!across && nth == 0) patch.offset = call.pooled.offset(hit.box, 0, hit.row, hit.column);
  }
  const unsigned touching = __ballot_sync(kAllLanes, pixels != 0) >> lane() & 0xff;
  if (across && nth == 0) {
    patch.first_column = max_of(__ffs(touching) - 1, 0);
    patch.end_column = kWarp - __clz(touching);
  }
}

template <class Acc>
using RowSums = Acc[kTile][kChannelsPerLane];

// Adds a patch onto this thread's row of the tile: first down each column of bins, then across.
template <class T, class Acc = AccType<T>>
__device__ __forceinline__ void add_patch(const Maps& pooled, const T* channel,
                                          const Patch<Acc>& patch, RowSums<Acc>& sums) {
  using Pair = Vector<T, kChannelsPerLane>;
  const unsigned rows = patch.bin_rows_on(warp());
  if (rows == 0) return;
  const Span columns{patch.first_column, patch.end_column};
  DETOPS_ROLLED_ON_GPU
  for (int first = columns.begin; first < columns.end; first += kColumnsAtOnce) {
    const T* corner = channel + patch.offset + first * pooled.pixel_stride;
    Acc blended[kColumnsAtOnce][kChannelsPerLane] = {};
    for (unsigned rest = rows; rest != 0; rest &= rest - 1) {
      const int i = __ffs(rest) - 1;
      const Acc weight = patch.weights[0][i].value[warp()];
      const T* row = corner + i * pooled.row_stride;
      DETOPS_UNROLL
      for (int j = 0; j < kColumnsAtOnce; ++j) {
        // Repeating the last column is cheaper than a test, and lets all the loads start at once.
        const int offset = min_of(j, columns.end - 1 - first) * int(pooled.pixel_stride);
        const Pair gradient = *reinterpret_cast<const Pair*>(row + offset);
        DETOPS_UNROLL
        for (int c = 0; c < kChannelsPerLane; ++c) {
          blended[j][c] = std::fma(weight, static_cast<Acc>(gradient.value[c]), blended[j][c]);
        }
      }
    }
    DETOPS_UNROLL
    for (int j = 0; j < kColumnsAtOnce; ++j) {
      if (first + j == columns.end) break;
      const unsigned pixels = patch.pixels[1].value[first + j];
      const Vector<Acc, kTile> weights = patch.weights[1][first + j];
      DETOPS_UNROLL
      for (int x = 0; x < kTile; ++x) {
        DETOPS_UNROLL
        for (int c = 0; c < kChannelsPerLane; ++c) {
          if (pixels >> x & 1) sums[x][c] = std::fma(weights.value[x], blended[j][c], sums[x][c]);
        }
      }
    }
  }
}

template <class T, class Acc = AccType<T>>
__device__ __forceinline__ void add_boxes(const Gradients& call, const Tile& tile,
                                          Patch<Acc> (&patches)[kPatchesAtOnce],
                                          RowSums<Acc>& sums) {
  __shared__ Hits hits;
  // Lanes past the last channel repeat the first pair, and store nothing.
  const int channel = tile.channel + lane() * kChannelsPerLane;
  const T* gradient = call.pooled.at<T>(0, 0) + (channel < call.pooled.channels ? channel : 0);
  for (int word = 0; word < call.words_per_tile; word += kThreads) {
    const int count = hits.find(call, tile, word);
    for (int first = 0; first < count; first += kPatchesAtOnce) {
      const Span ranks{first, min_of(first + kPatchesAtOnce, count)};
      __syncthreads();
      weigh_patches(call, tile, hits, word, ranks, patches);
      __syncthreads();
      DETOPS_ROLLED_ON_GPU
      for (int i = 0; i < ranks.size(); ++i) add_patch(call.pooled, gradient, patches[i], sums);
    }
  }
  __syncthreads();
}

// The tile in shared memory. The padding keeps a channel's pixels off one bank.
template <class Acc>
using Stage = Acc[kTile * kTile][kTileChannels + 1];

// Goes through the stage, so that a warp writes neighbours in either layout.
template <class T, class Acc = AccType<T>>
__device__ __forceinline__ void store_tile(const Gradients& call, const Tile& tile,
                                           Stage<Acc>& stage, const RowSums<Acc>& sums) {
  DETOPS_UNROLL
  for (int x = 0; x < kTile; ++x) {
    DETOPS_UNROLL
    for (int c = 0; c < kChannelsPerLane; ++c) {
      stage[warp() * kTile + x][lane() * kChannelsPerLane + c] = sums[x][c];
    }
  }
  __syncthreads();

  const Maps& maps = call.maps.level[tile.level];
  const int channels = min_of<int64_t>(kTileChannels, call.pooled.channels - tile.channel);
  const int height = maps.height - tile.row * kTile, width = maps.width - tile.column * kTile;
  const int64_t channel_stride = call.slices * maps.channel_stride;
  T* corner = maps.at<T>(tile.image, int64_t{tile.channel} * call.slices + tile.slice,
                         tile.row * kTile, tile.column * kTile);
  const auto store = [&](T& element, Acc sum) {
    element = static_cast<T>(call.accumulates ? static_cast<Acc>(element) + sum : sum);
  };
  // A tile has as many pixels as channels. Threads spread over whichever are adjacent in memory.
  constexpr int kInner = kTile * kTile, kOuterStep = kThreads / kInner;
  static_assert(kInner == kTileChannels);
  const int inner = threadIdx.x % kInner, outer = threadIdx.x / kInner;
  if (maps.channels_innermost()) {
    for (int x = outer; x < min_of(width, kTile) && inner < channels; x += kOuterStep) {
      T* element = corner + x * maps.pixel_stride + inner * channel_stride;
      for (int y = 0; y < min_of(height, kTile); ++y, element += maps.row_stride) {
        store(*element, stage[y * kTile + x][inner]);
      }
    }
  } else if (const int y = inner / kTile, x = inner % kTile; y < height && x < width) {
    T* element = corner + maps.offset(0, 0, y, x) + outer * channel_stride;
    for (int c = outer; c < channels; c += kOuterStep, element += kOuterStep * channel_stride) {
      store(*element, stage[inner][c]);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kMinBlocks<AccType<T>>)
    gather_tiles_kernel(const __grid_constant__ Gradients call) {
  using Acc = AccType<T>;
  __shared__ union {
    Patch<Acc> patches[kPatchesAtOnce];
    Stage<Acc> stage;
  } shared;
  // In shared memory, the tile costs the threads no registers.
  __shared__ Tile tile;
  if (threadIdx.x == 0) tile = call.tiles.at(blockIdx.x);
  __syncthreads();
  RowSums<Acc> sums = {};
  add_boxes<T>(call, tile, shared.patches, sums);
  store_tile<T>(call, tile, shared.stage, sums);
}

BoxSets box_sets_for(const Pyramid& maps, const Maps& pooled, int patch_side) {
  int longest = 0;
  for (int i = 0; i < maps.levels; ++i) {
    longest = max_of(longest, max_of(maps.level[i].height, maps.level[i].width));
  }
  return {.patch_side = patch_side,
          .patch_rows = ceil_div(pooled.height, patch_side),
          .patch_columns = ceil_div(pooled.width, patch_side),
          .levels = maps.levels,
          .tiles = ceil_div(longest, kTile),
          .maps = maps.level[0].batch * maps.levels};
}

template <class T>
Maps interleaved(const Maps& pooled, Context& context) {
  if (has_vectors_of(kChannelsPerLane, pooled)) return pooled;
  const ChannelGroups vectors(pooled, Vector<T>::kSize);
  Maps target = pooled;
  target.channel_stride = 1;
  target.pixel_stride = vectors.step * Vector<T>::kSize;
  target.row_stride = target.pixel_stride * pooled.width;
  target.image_stride = target.row_stride * pooled.height;
  target.data = context.scratch<T>(target.image_stride * pooled.batch);
  for_each<kMinBlocks<AccType<T>>>(vectors.threads, context,
                                   Interleave<T>{pooled, target, vectors.order});
  return target;
}

}  // namespace

void SeparablePooling::backward() const {
  const int64_t slices = position_sensitive_ ? pooled_.area() : 1;
  const TileOrder tiles(maps_, pooled_.channels, slices);
  if (tiles.count() == 0) return;
  TapTable table = TapTable::sized_for(maps_, pooled_, max_taps_per_bin_);
  BoxSets sets = box_sets_for(maps_, pooled_, position_sensitive_ ? 1 : kPatch);
  const int64_t part_size = boxes_per_part(table.bytes_per_box() + sets.count() / 8);
  sets.words = static_cast<int>(ceil_div(part_size, kWarp));
  const int64_t words_per_tile =
      int64_t{sets.patch_rows} * sets.patch_columns / slices * sets.words;
  if (std::max({tiles.count(), words_per_tile, pooled_.channels * kColumnsAtOnce}) > 1 << 30) {
    throw std::length_error("detops: too many images, channels or bins for a gradient on CUDA");
  }
  table.allocate(part_size, context_);
  sets.bits = context_.scratch<unsigned>(sets.count() * sets.words);

  with_type(Floats{}, pooled_.dtype, [&]<class T>(T) {
    // Without boxes, one pass still writes the zeros.
    for (int64_t first = 0; first == 0 || first < pooled_.batch; first += part_size) {
      const Maps part = tabulate(first, part_size, table);
      fill_bytes(sets.bits, sets.count() * sets.words, 0, context_);
      for_each(part.batch * table.bins(), context_, FillBoxSets<AccType<T>>{table, sets});
      launch(gather_tiles_kernel<T>, tiles.count(), kThreads, context_,
             Gradients{.pooled = interleaved<T>(part, context_),
                       .table = table,
                       .sets = sets,
                       .maps = maps_,
                       .tiles = tiles,
                       .slices = static_cast<int>(slices),
                       .accumulates = first > 0,
                       .words_per_tile = static_cast<int>(words_per_tile),
                       .words = Divisor<int>(sets.words),
                       .patch_columns = Divisor<int>(sets.patch_columns)});
    }
  });
}

}  // namespace detops::cuda
