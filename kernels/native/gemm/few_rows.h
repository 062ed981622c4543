// A few rows times a matrix that is read once, where it lies. Packing would cost more than the
// product. The matrix must be dense along one axis, and at least a chunk long on it.
//
// `Math` is the arithmetic for one type:
//
//   A, Sum, kMostDepth, kDepthStep     as for a tile, with the depth of a slab
//   Rows                               the state of a sweep over dense rows, made from the encoding
//     start(a, depth)                  what a row's sums begin with
//     add<Count, Depth>(sums, a, a_stride, rows, offset)
//     sort(sums)                       puts a chunk's sums in the order of its columns
//   multiply_columns(job)              for dense columns
#pragma once

#include "gemm/blocking.h"
#include "gemm/chunk.h"
#include "gemm/gather.h"
#include "gemm/pack.h"

namespace transom::TRANSOM_ISA::gemm {

// Gathered rows times a slab of at most one chunk's columns.
template <class A, class Sum>
struct ChunkProduct {
  const A* a;
  Index a_stride, rows;
  Matrix b;
  Encoding encoding;
  Sum (*sums)[kChunkColumns];
};

template <class Math>
class FewRows {
  using A = typename Math::A;
  using Sum = typename Math::Sum;
  static constexpr Index kMostRows = 8, kMostColumns = 4096, kItemsize = kSourceSize<A>;
  static constexpr Index kStride = spread_stride<A>(Math::kMostDepth);
  // Each row of the matrix that is read at once is a stream.
  static constexpr int kSweepDepth = 8;

  struct alignas(kCacheLineBytes) Scratch {
    // [chunk][row], of the slab and of all so far. A strip may be read past the last.
    Sum slab_sums[kMostColumns / kChunkColumns * kMostRows][kChunkColumns];
    Sum sums[kMostColumns / kChunkColumns * kMostRows + 2][kChunkColumns];
    A a[kMostRows * kStride];
    // Stands in for a row of the padding.
    Byte zeros[(kMostColumns + kChunkColumns) * kItemsize];
    Byte* out_rows[kMostRows];
  };

  static bool is_dense(const Axis& axis) {
    return axis.stride == kItemsize && axis.size >= kChunkColumns;
  }

  // The hardware would find the next sweep's streams late. Chunks that share cache lines take
  // turns.
  template <int Depth>
  TRANSOM_INLINE static void fetch_next_rows(const Byte* rows, Index stride, Index column) {
    constexpr Index kBytes = kChunkColumns * kItemsize, kTurns = divide_up(kCacheLineBytes, kBytes);
    const Byte* first =
        rows + (Depth + column / kChunkColumns % kTurns) * stride + column * kItemsize;
    unroll<Depth / kTurns>([&](int at) {
      prefetch<divide_up(kBytes, kCacheLineBytes)>(first + at * kTurns * stride);
    });
  }

  // Adds `Depth` rows of the matrix, each weighted by its element of `a`, to all the chunks. The
  // last chunk ends with the block, so it may start before the chunk that precedes it ends.
  template <int Depth>
  [[gnu::noinline, gnu::flatten]] static void sweep(const Weights& b, const Block block,
                                                    const Slab& slab, Index first,
                                                    Scratch& scratch) {
    const typename Math::Rows math(b.encoding);
    const Byte* rows[Depth];
    unroll<Depth>([&](int at) {
      rows[at] = b.matrix.data + (slab.first + first + at) * b.matrix.depth.stride +
                 block.first_column * kItemsize;
    });
    if (first + Depth > slab.depth) rows[Depth - 1] = scratch.zeros + kChunkColumns * kItemsize;
    auto* to = scratch.slab_sums;
    for (Index column = 0; column < block.columns; column += kChunkColumns) {
      const Index offset = min(column, block.columns - kChunkColumns) * kItemsize;
      fetch_next_rows<Depth>(rows[0], b.matrix.depth.stride, column);
      const auto add = [&]<int Count>(Index row) {
        Vec<Sum> sums[Count][kChunkVectors];
        const auto each = [&](const auto& body) {
          unroll<Count * kChunkVectors>([&](int at) {
            body(sums[at / kChunkVectors][at % kChunkVectors], to[0] + at * kLanes);
          });
        };
        each([](Vec<Sum>& sum, const Sum* place) { sum = load<Sum>(place); });
        math.template add<Count, Depth>(sums, scratch.a + row * kStride + first, kStride, rows,
                                        offset);
        each([](Vec<Sum> sum, Sum* place) { store(place, sum); });
        to += Count;
      };
      Index row = 0;
      for (; row + 2 <= block.rows; row += 2) add.template operator()<2>(row);
      if (row < block.rows) add.template operator()<1>(row);
    }
  }

  static void multiply_dense_rows(const Weights& b, const Block& block, const Slab& slab,
                                  Scratch& scratch) {
    static_assert(Math::kDepthStep == 2, "one row of zeros is all the padding there can be");
    const typename Math::Rows math(b.encoding);
    const Index chunks = divide_up(block.columns, kChunkColumns);
    for (Index row = 0; row < block.rows; ++row) {
      fill_runs(scratch.slab_sums[row], block.rows * kChunkColumns, chunks, kChunkColumns,
                math.start(scratch.a + row * kStride, slab.depth));
    }
    fill_runs<Byte>(scratch.zeros, 0, slab.depth % 2, (kChunkColumns + block.columns) * kItemsize,
                    0);
    Index at = 0;
    for (; at + kSweepDepth <= slab.depth; at += kSweepDepth) {
      sweep<kSweepDepth>(b, block, slab, at, scratch);
    }
    for (; at < slab.depth; at += 2) sweep<2>(b, block, slab, at, scratch);
    for (Index at = 0; at < chunks * block.rows; ++at) math.sort(scratch.slab_sums[at]);
  }

  static void multiply_dense_columns(const Weights& b, const Block& block, const Slab& slab,
                                     Scratch& scratch) {
    for (Index column = 0; column < block.columns; column += kChunkColumns) {
      const Matrix part = part_of(b.matrix, slab.first, slab.depth, block.first_column + column,
                                  min(kChunkColumns, block.columns - column));
      Math::multiply_columns({scratch.a, kStride, block.rows, part, b.encoding,
                              scratch.slab_sums + column / kChunkColumns * block.rows});
    }
  }

  static void run(const Product& product, const Block& block, Byte* memory) {
    Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
    const bool has_dense_rows = is_dense(product.b.matrix.columns);
    const Index depth = product.b.matrix.depth.size;
    const Index slab_depth =
        kIsFloat<A> ? kFloatSlab : even_slab_depth<Math::kMostDepth, Math::kDepthStep>(depth);
    for_each_slab_of<Math::kDepthStep>(slab_depth, depth, [&](const Slab& slab) {
      gather(product, block, slab.first, slab.depth, round_up(slab.depth, kLanesOf<A>), scratch.a,
             kStride);
      (has_dense_rows ? multiply_dense_rows : multiply_dense_columns)(product.b, block, slab,
                                                                      scratch);
      const Index count = block.rows * round_up(block.columns, kChunkColumns);
      for (Index at = 0; at < count; at += kLanes) {
        const auto made = load<Sum>(scratch.slab_sums[0] + at);
        Sum* to = scratch.sums[0] + at;
        store(to, slab.first > 0 ? load<Sum>(to) + made : made);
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

  static bool accepts(const Product& product) {
    const Weights& b = product.b;
    if (kIsFloat<A> && (b.taps > 1 || b.encoding.is_half)) return false;
    return is_dense(b.matrix.columns) || is_dense(b.matrix.depth);
  }

  static Cuts cuts(const Product& product) {
    return {.rows = {.length = count_pixels(product.out),
                     .step = kMostRows,
                     .most = kMostRows,
                     .overhead = 4},
            .columns = {.length = product.out.channels.size,
                        .step = kChunkColumns,
                        .most = kMostColumns,
                        .overhead = 1}};
  }

 public:
  static constexpr Method kMethod = {
      .itemsize = kItemsize,
      .scratch_bytes = sizeof(Scratch),
      .accepts = accepts,
      .cuts = cuts,
      .run = run,
  };
};

}  // namespace transom::TRANSOM_ISA::gemm
