// A few rows of integers times a matrix that is read once, where it lies. Packing would cost more
// than the product. The matrix must be dense along one axis, and at least a chunk long on it.

#include "gemm/blocking.h"
#include "gemm/chunk.h"
#include "gemm/gather.h"
#include "gemm/pack.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr Index kMostRows = 8, kMostColumns = 4096, kMostDepth = 4096;
constexpr Index kWords = kLanesOf<s16>;
constexpr Index kStride = spread_stride<s16>(kMostDepth);
// Each row of the matrix that is read at once is a stream.
constexpr int kSweepDepth = 8;

struct alignas(kCacheLineBytes) Scratch {
  // [chunk][row], of the slab and of all so far. A strip may be read past the last.
  s32 slab_sums[kMostColumns / kChunkColumns * kMostRows][kChunkColumns];
  s32 sums[kMostColumns / kChunkColumns * kMostRows + 2][kChunkColumns];
  s16 a[kMostRows * kStride];
  // Stands in for a row of the padding.
  Byte zeros[kMostColumns + kChunkColumns];
  Byte* out_rows[kMostRows];
};

TRANSOM_INLINE s32 add_up(S32 values) {
  return fold_lanes<s32>(values, [](S32 a, S32 b) { return a + b; });
}

s32 row_sum(const s16* a, Index depth) {
  S32 sums = {};
  for (Index at = 0; at < depth; at += kWords) {
    sums = add_word_products(sums, load<s16>(a + at), splat<s16>(1));
  }
  return add_up(sums);
}

bool is_dense(const Axis& axis) { return axis.stride == 1 && axis.size >= kChunkColumns; }

// The hardware would find the next sweep's streams late. Chunks that share cache lines take
// turns.
template <int Depth>
TRANSOM_INLINE void fetch_next_rows(const Byte* rows, Index stride, Index column) {
  constexpr Index kTurns = kCacheLineBytes / kChunkColumns;
  const Byte* first = rows + (Depth + column / kChunkColumns % kTurns) * stride + column;
  unroll<Depth / kTurns>([&](int at) { prefetch<1>(first + at * kTurns * stride); });
}

// Adds `Depth` rows of the matrix, each weighted by its element of `a`, to all the chunks. The
// last chunk ends with the block, so it may start before the chunk that precedes it ends.
template <int Depth>
[[gnu::noinline, gnu::flatten]] void sweep(const Weights& b, const Block block, const Slab& slab,
                                           Index first, Scratch& scratch) {
  const U8 flip = splat(b.encoding.flip);
  const Byte* rows[Depth];
  unroll<Depth>([&](int at) {
    rows[at] =
        b.matrix.data + (slab.first + first + at) * b.matrix.depth.stride + block.first_column;
  });
  if (first + Depth > slab.depth) rows[Depth - 1] = scratch.zeros + kChunkColumns;
  auto* to = scratch.slab_sums;
  for (Index column = 0; column < block.columns; column += kChunkColumns) {
    const Index offset = min(column, block.columns - kChunkColumns);
    fetch_next_rows<Depth>(rows[0], b.matrix.depth.stride, column);
    const auto add = [&]<int Count>(Index row) {
      S32 sums[Count][kChunkVectors];
      const auto each = [&](const auto& body) {
        unroll<Count * kChunkVectors>([&](int at) {
          body(sums[at / kChunkVectors][at % kChunkVectors], to[0] + at * kLanes);
        });
      };
      each([](S32& sum, const s32* place) { sum = load<s32>(place); });
      unroll<Depth / ChunkWords::kDepth>([&](int step) {
        const int depth = step * ChunkWords::kDepth;
        const auto words =
            ChunkWords::of([&](int at) { return load<u8>(rows[depth + at] + offset) ^ flip; });
        unroll<Count>([&](int at) {
          const s16* a = scratch.a + (row + at) * kStride + first + depth;
          words.add_to(sums[at], ChunkWords::repeat(a));
        });
      });
      each([](S32 sum, s32* place) { store(place, sum); });
      to += Count;
    };
    Index row = 0;
    for (; row + 2 <= block.rows; row += 2) add.template operator()<2>(row);
    if (row < block.rows) add.template operator()<1>(row);
  }
}

void multiply_dense_rows(const Weights& b, const Block& block, const Slab& slab, Scratch& scratch) {
  const Index chunks = divide_up(block.columns, kChunkColumns);
  // The matrix keeps its zero point, whose share is taken from the sums before they start.
  for (Index row = 0; row < block.rows; ++row) {
    fill_runs(scratch.slab_sums[row], block.rows * kChunkColumns, chunks, kChunkColumns,
              -b.encoding.zero * row_sum(scratch.a + row * kStride, slab.depth));
  }
  fill_runs<Byte>(scratch.zeros, 0, slab.depth % 2, kChunkColumns + block.columns, 0);
  Index at = 0;
  for (; at + kSweepDepth <= slab.depth; at += kSweepDepth) {
    sweep<kSweepDepth>(b, block, slab, at, scratch);
  }
  for (; at < slab.depth; at += 2) sweep<2>(b, block, slab, at, scratch);
  for (Index at = 0; at < chunks * block.rows; ++at) {
    U8 vectors[kChunkVectors];
    unroll<kChunkVectors>(
        [&](int part) { vectors[part] = load<u8>(scratch.slab_sums[at] + part * kLanes); });
    store_grouped(reinterpret_cast<Byte*>(scratch.slab_sums[at]), vectors);
  }
}

// Dot products, with several columns at a time.
void multiply_dense_columns(const Weights& weights, const Block& block, const Slab& slab,
                            Scratch& scratch) {
  constexpr int kColumns = 4;
  const Matrix b =
      part_of(weights.matrix, slab.first, slab.depth, block.first_column, block.columns);
  const Encoding encoding = weights.encoding;
  // The last vector is read from the columns' very end, less what the one before it has done.
  const Index last = b.depth.size - kWords, rows = block.rows;
  const s16 repeated = round_up(b.depth.size, kWords) - b.depth.size;
  const S16 is_new = lane_numbers<s16>() >= repeated;
  for (Index first = 0; first < b.columns.size; first += kColumns) {
    const Byte* columns[kColumns];
    unroll<kColumns>([&](int at) {
      columns[at] = b.data + min(first + at, b.columns.size - 1) * b.columns.stride;
    });
    for (Index row = 0; row < rows; ++row) {
      const s16* a = scratch.a + row * kStride;
      S32 dots[kColumns] = {};
      const auto add = [&](S16 values, Index depth) {
        unroll<kColumns>([&](int at) {
          dots[at] =
              add_word_products(dots[at], values, load_centred(columns[at] + depth, encoding));
        });
      };
      for (Index at = 0; at < last; at += kWords) add(load<s16>(a + at), at);
      add(load<s16>(a + last) & is_new, last);
      s32* to = scratch.slab_sums[first / kChunkColumns * rows + row] + first % kChunkColumns;
      unroll<kColumns>([&](int at) { to[at] = add_up(dots[at]); });
    }
  }
}

void run(const Product& product, const Block& block, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const bool has_dense_rows = is_dense(product.b.matrix.columns);
  for_each_slab<kMostDepth, 2>(product.b.matrix.depth.size, [&](const Slab& slab) {
    gather(product, block, slab.first, slab.depth, round_up(slab.depth, kWords), scratch.a,
           kStride);
    (has_dense_rows ? multiply_dense_rows : multiply_dense_columns)(product.b, block, slab,
                                                                    scratch);
    const Index count = block.rows * round_up(block.columns, kChunkColumns);
    for (Index at = 0; at < count; at += kLanes) {
      const auto made = load<s32>(scratch.slab_sums[0] + at);
      s32* to = scratch.sums[0] + at;
      store(to, slab.first > 0 ? load<s32>(to) + made : made);
    }
  });

  locate_rows(product.out, block, scratch.out_rows);
  for (Index column = 0; column < block.columns; column += kChunkColumns) {
    const Index overlap =
        has_dense_rows ? max<Index>(column + kChunkColumns - block.columns, 0) : 0;
    finish_panel<kChunkColumns>(product, block, column,
                                scratch.sums[column / kChunkColumns * block.rows] + overlap,
                                scratch.out_rows);
  }
}

bool accepts(const Product& product) {
  return is_dense(product.b.matrix.columns) || is_dense(product.b.matrix.depth);
}

Cuts cuts(const Product& product) {
  return {.rows = {.length = count_pixels(product.out),
                   .step = kMostRows,
                   .most = kMostRows,
                   .overhead = 4},
          .columns = {.length = product.out.channels.size,
                      .step = kChunkColumns,
                      .most = kMostColumns,
                      .overhead = 1}};
}

constexpr Method kMethod = {
    .itemsize = 1,
    .scratch_bytes = sizeof(Scratch),
    .accepts = accepts,
    .cuts = cuts,
    .run = run,
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("few_rows", kMethod));
}  // namespace transom::TRANSOM_ISA
