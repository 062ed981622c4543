// A few rows of f32 times a matrix that is read once, where it lies. Packing would cost more than
// the product. The matrix must be dense along one axis, and at least a vector long on it.

#include "core/checkpoint.h"
#include "gemm/gather.h"
#include "gemm/pack.h"
#include "lanes/transpose.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr Index kMostRows = 8, kMostColumns = 4096, kMostDepth = 16 * kFloatSlab;
constexpr Index kStride = spread_stride<f32>(kMostDepth);
constexpr Index kSumsStride = spread_stride<f32>(kMostColumns + 2 * kLanes);
constexpr Index kLineFloats = kCacheLineBytes / kSize<f32>;

struct alignas(kCacheLineBytes) Scratch {
  // Of the slab, and of the slabs before it.
  f32 chains[kMostRows][kSumsStride], totals[kMostRows][kSumsStride];
  f32 a[kMostRows][kStride];
  Byte* out_rows[kMostRows];
};

bool is_dense(const Axis& axis) { return axis.stride == kSize<f32> && axis.size >= kLanes; }

// Extends the chains by `Depth` rows of `b` from `first` on, each of which is a stream. The last
// vector ends with the columns, so it may repeat some of the one before it.
template <int Depth>
[[gnu::noinline, gnu::flatten]] void sweep(const Matrix b, Index first, Index rows,
                                           Scratch& scratch) {
  const Byte* streams = b.data + first * b.depth.stride;
  for (Index row = 0; row < rows; ++row) {
    F32 values[Depth];
    unroll<Depth>([&](int at) { values[at] = splat(scratch.a[row][first + at]); });
    f32* chains = scratch.chains[row];
    for_each_step<kLanes>(b.columns.size, [&](Index column) {
      const Byte* from = streams + column * kSize<f32>;
      F32 sum = load<f32>(chains);
      unroll<Depth>(
          [&](int at) { sum = fma(values[at], load<f32>(from + at * b.depth.stride), sum); });
      store(chains, sum);
      chains += kLanes;
    });
  }
}

void multiply_dense_rows(const Matrix& b, Index rows, Scratch& scratch) {
  constexpr int kSweepDepth = 8;
  for (Index at = 0; at < b.depth.size;) {
    fill_runs<f32>(scratch.chains[0], kSumsStride, rows, round_up(b.columns.size, kLanes), 0);
    const Index end = min(at + kFloatSlab, b.depth.size);
    for (; at + kSweepDepth <= end; at += kSweepDepth) sweep<kSweepDepth>(b, at, rows, scratch);
    for (; at < end; ++at) sweep<1>(b, at, rows, scratch);
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < b.columns.size; column += kLanes) {
        const Index repeated = max<Index>(column + kLanes - b.columns.size, 0);
        f32* total = scratch.totals[row] + column;
        store(total, load<f32>(total) + load<f32>(scratch.chains[row] + column + repeated));
      }
    }
  }
}

// Takes a vector's worth of columns through their whole depth, so that each is one long stream.
template <int Rows>
[[gnu::noinline, gnu::flatten]] void multiply_columns(const Matrix b, Index first_row,
                                                      Index first_column, Scratch& scratch) {
  const Byte* columns[kLanes];
  unroll<kLanes>([&](int at) {
    columns[at] = b.data + min(first_column + at, b.columns.size - 1) * b.columns.stride;
  });
  for (Index depth = 0; depth < b.depth.size;) {
    const Index end = min(depth + kFloatSlab, b.depth.size);
    F32 sums[Rows] = {};
    const auto add = [&](int ahead, F32 step) {
      unroll<Rows>([&](int row) {
        sums[row] = fma(splat(scratch.a[first_row + row][depth + ahead]), step, sums[row]);
      });
    };
    const auto part_of_column = [&](int at) {
      const Byte* from = columns[at] + depth * kSize<f32>;
      __builtin_prefetch(from + kLanes * b.columns.stride, 0, 2);
      return load<f32>(from);
    };
    for (; depth + kLanes <= end; depth += kLanes) transpose_square(part_of_column, add);
    for (; depth < end; ++depth) {
      F32 step = {};
      unroll<kLanes>([&](int at) { step[at] = read<f32>(columns[at] + depth * kSize<f32>); });
      add(0, step);
    }
    unroll<Rows>([&](int row) {
      f32* total = scratch.totals[first_row + row] + first_column;
      store(total, load<f32>(total) + sums[row]);
    });
  }
}

void multiply_dense_columns(const Matrix& b, Index rows, Scratch& scratch) {
  for (Index column = 0; column < b.columns.size; column += kLanes) {
    Index row = 0;
    for (; row + 3 <= rows; row += 3) multiply_columns<3>(b, row, column, scratch);
    if (rows - row == 2) multiply_columns<2>(b, row, column, scratch);
    if (rows - row == 1) multiply_columns<1>(b, row, column, scratch);
  }
}

void run(const Product& product, const Block& block, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const Matrix& b = product.b.matrix;
  const bool has_dense_rows = is_dense(b.columns);
  // A last block that is narrower than a vector starts earlier.
  const Index spare = has_dense_rows ? max<Index>(kLanes - block.columns, 0) : 0;
  fill_runs<f32>(scratch.totals[0], kSumsStride, block.rows, block.columns + 2 * kLanes, 0);
  for (Index first = 0; first < b.depth.size; first += kMostDepth) {
    checkpoint();
    const Matrix part =
        part_of(b, first, kMostDepth, block.first_column - spare, block.columns + spare);
    gather(product, block, first, part.depth.size, part.depth.size, scratch.a[0], kStride);
    (has_dense_rows ? multiply_dense_rows : multiply_dense_columns)(part, block.rows, scratch);
  }
  locate_rows(product.out, block, scratch.out_rows);
  product.finish(product, {scratch.totals[0] + spare, kSumsStride, scratch.out_rows, block.rows,
                           block.first_column, block.columns});
}

bool accepts(const Product& product) {
  const Weights& b = product.b;
  return b.taps == 1 && !b.encoding.is_half &&
         (is_dense(b.matrix.columns) || is_dense(b.matrix.depth));
}

Cuts cuts(const Product& product) {
  return {.rows = {.length = count_pixels(product.out),
                   .step = kMostRows,
                   .most = kMostRows,
                   .overhead = 4},
          .columns = {.length = product.out.channels.size,
                      .step = kLineFloats,
                      .most = kMostColumns,
                      .overhead = 1}};
}

constexpr Method kMethod = {
    .itemsize = sizeof(f32),
    .scratch_bytes = sizeof(Scratch),
    .accepts = accepts,
    .cuts = cuts,
    .run = run,
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("float_few_rows", kMethod));
}  // namespace transom::TRANSOM_ISA
