// Steps that the methods which pack their operands share.
#pragma once

#include "core/checkpoint.h"
#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

// A range of the depth that is short enough to stay in cache.
struct Slab {
  Index first, depth, padded_depth;
  bool is_last;

  // Whether sums begin and end within it.
  bool is_whole() const { return first == 0 && is_last; }
};

// Unless the tile says otherwise, a slab of one panel stays in the first-level cache while the rows
// pass by from the second.
template <class Tile>
constexpr Index most_slab_depth() {
  if constexpr (requires { Tile::kSlabDepth; }) return Tile::kSlabDepth;
  return min<Index>((20 << 10) / (Tile::kColumns * kSize<typename Tile::B>), 1024);
}

// Calls `body(slab)` for slabs that are as equal as can be. A product without depth still has one.
template <Index MostDepth, Index Step, class Body>
TRANSOM_INLINE void for_each_slab(Index depth, const Body& body) {
  static_assert(MostDepth % Step == 0);
  const Index count = max<Index>(divide_up(depth, MostDepth), 1);
  const Index length = round_up(divide_up(depth, count), Step);
  for (Slab slab = {}; !slab.is_last; slab.first += length) {
    slab.depth = min(length, depth - slab.first);
    slab.padded_depth = round_up(slab.depth, Step);
    slab.is_last = slab.first + length >= depth;
    body(slab);
    if (!slab.is_last) checkpoint();
  }
}

// Where the strip at `column` of a block ends, if the slab finishes it and it fills cache lines.
// Strips of bytes share theirs, and gain less than the fetching costs.
TRANSOM_INLINE Destinations destinations(const Product& product, const Block& block,
                                         const Slab& slab, Index column, Byte* const* out_rows) {
  const Index stride = product.out.channels.stride;
  if (!slab.is_last || kStripColumns * stride < kCacheLineBytes) return {};
  return {out_rows, (block.first_column + column + kStripColumns - 1) * stride};
}

// Finishes sums [rows][Columns], which begin at `column` of the block and may overhang it.
template <Index Columns, class Sum>
TRANSOM_INLINE void finish_panel(const Product& product, const Block& block, Index column,
                                 const Sum* sums, Byte* const* out_rows) {
  const Index columns = min(Columns, block.columns - column);
  for (Index at = 0; at < columns; at += kStripColumns) {
    product.finish(product, {sums + at, Columns, out_rows, block.rows,
                             block.first_column + column + at, min(kStripColumns, columns - at)});
  }
}

}  // namespace transom::TRANSOM_ISA::gemm
