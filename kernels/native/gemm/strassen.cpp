// One level of Strassen's method: seven products of half-sized matrices in place of eight.
//
// Words have room for a sum of two centred bytes, and the identities hold modulo 2^32, so the
// result is the plain product's to the bit. The quarters come from a block's upper and lower rows,
// the halves of a slab, and two neighbouring panels.

#include "gemm/blocking.h"
#include "gemm/gather.h"
#include "gemm/pack.h"
#include "gemm/tiles/integer.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

using Tile = IntegerTile;

// The layout of panels whose depth halves into whole steps.
struct EvenTile : Tile {
  static constexpr Index kDepthStep = 2 * Tile::kDepthStep;
};

constexpr int kTerms = 7;
constexpr Index kWords = kLanesOf<s16>, kDepthStep = EvenTile::kDepthStep;
constexpr Index kHalfColumns = Tile::kColumns, kColumns = 2 * kHalfColumns;
constexpr Index kMostRows = 72, kMostColumns = 512, kMostDepth = 1024;
constexpr Index kTermSize = kMostRows / 2 * kHalfColumns;

struct alignas(kCacheLineBytes) Scratch {
  // Either operand, as it is gathered or packed.
  s16 plain[kPackedColumns * kMostDepth];
  // [term][row][depth]
  s16 a_terms[kTerms * kMostRows / 2 * spread_stride<s16>(kMostDepth / 2)];
  // [term][row][column]
  s32 products[kTerms * kTermSize];
  s32 sums[kMostRows * kMostColumns];
  Byte* out_rows[kMostRows];
};

static_assert(kMostRows * spread_stride<s16>(kMostDepth) + kWords <= kPackedColumns * kMostDepth);

struct Quarters {
  S16 upper_left, upper_right, lower_left, lower_right;
};

// `right` and `down` are the distances between quarters.
TRANSOM_INLINE Quarters load_quarters(const s16* from, Index right, Index down) {
  return {load<s16>(from), load<s16>(from + right), load<s16>(from + down),
          load<s16>(from + down + right)};
}

TRANSOM_INLINE void store_terms(const S16 (&terms)[kTerms], s16* to, Index term_stride) {
  unroll<kTerms>([&](int term) { store(to + term * term_stride, terms[term]); });
}

void make_a_terms(const s16* a, Index a_stride, Index rows, Index depth, s16* to, Index to_stride) {
  for (Index row = 0; row < rows; ++row, a += a_stride, to += to_stride) {
    for (Index at = 0; at < depth; at += kWords) {
      const auto [a11, a12, a21, a22] = load_quarters(a + at, depth, rows * a_stride);
      store_terms({a11 + a22, a21 + a22, a11, a22, a11 + a12, a21 - a11, a12 - a22}, to + at,
                  rows * to_stride);
    }
  }
}

void make_b_terms(const s16* panels, Index quarter, s16* to) {
  for (Index at = 0; at < quarter; at += kWords) {
    const auto [b11, b12, b21, b22] = load_quarters(panels + at, 2 * quarter, quarter);
    store_terms({b11 + b22, b11, b12 - b22, b21 - b11, b22, b11 + b12, b21 + b22}, to + at,
                quarter);
  }
}

// Makes [2 * rows][kColumns] sums of the terms' products, or adds to them.
void combine(const s32* products, Index rows, bool resume, s32* sums) {
  const auto put = [&](s32* to, S32 value) { store(to, resume ? load<s32>(to) + value : value); };
  for (Index at = 0; at < rows * kHalfColumns; at += kLanes) {
    S32 m[kTerms];
    unroll<kTerms>([&](int term) { m[term] = load<s32>(products + term * kTermSize + at); });
    s32* upper = sums + at / kHalfColumns * kColumns + at % kHalfColumns;
    s32* lower = upper + rows * kColumns;
    put(upper, m[0] + m[3] - m[4] + m[6]);
    put(upper + kHalfColumns, m[2] + m[4]);
    put(lower, m[1] + m[3]);
    put(lower + kHalfColumns, m[0] - m[1] + m[2] + m[5]);
  }
}

// Packed weights are, slab after slab, a half-deep panel per term for each pair of panels.
Index packed_size(Index depth, Index columns) {
  return round_up(depth, kDepthStep) * round_up(columns, kColumns) / 4 * kTerms;
}

Index packed_bytes(Index depth, Index columns) { return packed_size(depth, columns) * kSize<s16>; }

Index terms_offset(const Matrix& b, const Slab& slab, Index column) {
  return packed_size(slab.first, b.columns.size) + packed_size(slab.depth, column);
}

void pack(const Weights& b, Index first_column, Byte* packed, Byte* memory) {
  s16* panels = reinterpret_cast<Scratch*>(memory)->plain;
  const Index end = min(first_column + kPackedColumns, b.matrix.columns.size);
  for_each_slab<kMostDepth, kDepthStep>(b.matrix.depth.size, [&](const Slab& slab) {
    const Index panel_size = slab.padded_depth * kHalfColumns;
    const Matrix part = part_of(b.matrix, slab.first, slab.depth, first_column, kPackedColumns);
    Packer<EvenTile>::pack(part, b.encoding, panels);
    const Index filled = divide_up(part.columns.size, kHalfColumns);
    fill_runs<s16>(panels + filled * panel_size, 0, filled % 2, panel_size, 0);
    for (Index column = first_column; column < end; column += kColumns) {
      make_b_terms(panels + (column - first_column) * slab.padded_depth, panel_size / 2,
                   reinterpret_cast<s16*>(packed) + terms_offset(b.matrix, slab, column));
    }
  });
}

void run(const Product& product, const Block& block, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const Weights& b = product.b;
  const Index half_rows = divide_up(block.rows, 2);
  locate_rows(product.out, block, scratch.out_rows);
  for_each_slab<kMostDepth, kDepthStep>(b.matrix.depth.size, [&](const Slab& slab) {
    const Index half_depth = slab.padded_depth / 2;
    const Index a_stride = spread_stride<s16>(slab.padded_depth);
    const Index term_stride = spread_stride<s16>(half_depth);
    gather(product, block, slab.first, slab.depth, slab.padded_depth, scratch.plain, a_stride);
    fill_runs<s16>(scratch.plain + block.rows * a_stride, 0, block.rows % 2, slab.padded_depth, 0);
    make_a_terms(scratch.plain, a_stride, half_rows, half_depth, scratch.a_terms, term_stride);

    const s16* panel =
        reinterpret_cast<const s16*>(b.packed) + terms_offset(b.matrix, slab, block.first_column);
    for (Index column = 0; column < block.columns; column += kColumns) {
      for (int term = 0; term < kTerms; ++term, panel += half_depth * kHalfColumns) {
        // Four of the terms each fetch a quarter of the output.
        const Destinations quarter =
            term < 4 ? destinations(product, block, slab, column + term % 2 * kHalfColumns,
                                    scratch.out_rows + term / 2 * (block.rows - half_rows))
                     : Destinations{};
        multiply<Tile>({scratch.a_terms + term * half_rows * term_stride, term_stride, half_rows,
                        panel, half_depth, scratch.products + term * kTermSize, false, quarter});
      }
      s32* sums = scratch.sums + (slab.is_whole() ? 0 : column * 2 * half_rows);
      combine(scratch.products, half_rows, slab.first > 0, sums);
      if (slab.is_last) finish_panel<kColumns>(product, block, column, sums, scratch.out_rows);
    }
  });
}

bool accepts(const Product& product) { return product.b.packed; }

Cuts cuts(const Product& product) {
  // With one slab no sums are kept, so a block may be wider and make its terms for more columns.
  const Index most_columns = kMostColumns * (product.b.matrix.depth.size <= kMostDepth ? 4 : 1);
  return {.rows = {.length = count_pixels(product.out),
                   .step = 2 * Tile::kRows,
                   .most = kMostRows,
                   .overhead = 12},
          .columns = {.length = product.out.channels.size,
                      .step = kColumns,
                      .most = most_columns,
                      .overhead = 6}};
}

}  // namespace

constexpr Method kStrassen = {
    .itemsize = 1,
    .scratch_bytes = sizeof(Scratch),
    .accepts = accepts,
    .cuts = cuts,
    .run = run,
    .packed_bytes = packed_bytes,
    .pack = pack,
};

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("strassen", kStrassen));
}  // namespace transom::TRANSOM_ISA
