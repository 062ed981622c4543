// Float products of rows that lie anywhere and of panels that are made as they are needed.
#pragma once

#include "gemm/product.h"
#include "lanes/lanes.h"
#include "ops/panel_loops.h"

namespace transom::TRANSOM_ISA {

// The terms of one fma chain.
constexpr Index kSlab = gemm::kFloatSlab;
// A tile of sums fills the registers, but for a row of the panel and a value for each row.
constexpr int kTileVectors = kLanes == 8 ? 2 : 4;
constexpr int kTileRows = kLanes == 1 ? 2 : kLanes == 4 ? 5 : 6;
constexpr Index kPanelColumns = kTileVectors * kLanes;

// Rows of dense f32, a number of bytes apart.
struct FloatRows {
  const void* data;
  Index stride;
};

TRANSOM_INLINE FloatRows dense_rows(const f32* data, Index pitch) {
  return {data, pitch * kSize<f32>};
}

TRANSOM_INLINE Plane from_cell(Plane plane, Index row, Index column) {
  plane.data += row * plane.row_stride + column * plane.column_stride;
  return plane;
}

// Asks for the first row of a plane, unless it has gaps.
TRANSOM_INLINE void prefetch_row(const Plane& plane, Index columns) {
  if (plane.column_stride != size_of(plane.type)) return;
  for (Index at = 0; at < columns * plane.column_stride; at += kCacheLineBytes)
    __builtin_prefetch(plane.data + at, 0, 2);
}

// Copies a corner of a plane as f32. Each row gets zeros up to a whole vector.
void widen(const Plane& from, Index rows, Index columns, f32* to, Index pitch);

// The same corner where it lies, if it is whole vectors of f32, and otherwise widened.
FloatRows as_floats(const Plane& from, Index rows, Index columns, f32* spare, Index pitch);

// Writes a plane's first row, from whole vectors.
void narrow(const f32* from, Index columns, const Plane& to);

// Fills a panel with up to `kPanelColumns` rows of a plane as its columns, and whole vectors of its
// columns as rows. `spare` has room for a vector's width of such rows.
void transpose_to_panel(const Plane& from, Index rows, Index columns, f32* panel, f32* spare);

// The products of one row with `kPanelColumns` others, without a panel. Their depth is whole
// vectors, and at most a slab.
void dot_with_rows(const f32* left, FloatRows rows, Index depth, f32* totals);

// One slab of a product, with up to `kPanelColumns` in whole vectors.
struct Slab {
  Index rows, columns, depth;
  FloatRows left, right;
  f32* totals;
  Index pitch;
  // The totals are then taken to be +0.
  bool is_first;
};

void add_slab(const Slab& slab);

}  // namespace transom::TRANSOM_ISA
