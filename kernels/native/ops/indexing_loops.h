// The loops of gather and scatter.
#pragma once

#include "core/types.h"

namespace transom {

// In place of the offset of an element whose index is out of range.
constexpr s64 kNowhere = INT64_MIN;

// One coordinate of each of `count` elements, and the axis of x that it indexes.
struct AxisIndices {
  const Byte* indices;
  Index step, count;
  Index extent, stride;
};

// Exported for the indices' type.
struct LocatingLoops {
  static constexpr const char* kKind = "locating";
  // Adds `index * stride` to each offset, or makes or leaves it `kNowhere`. Returns whether there
  // is none of those.
  bool (*locate)(const AxisIndices& coordinates, s64* offsets);
};

// Pairs of rows: those of x lie at `offsets`, and those of the selection a `step` apart.
struct IndexedRows {
  Byte* x;
  const s64* offsets;
  Byte* selection;
  Index step, count;
  Index columns, x_column_stride, selection_column_stride;
};

// Exported for an element type: as "gather", and under each of scatter's ops. Those that only move
// elements exist for one type of each size.
struct IndexingLoops {
  static constexpr const char* kKind = "indexing";
  // Takes the rows in order. Returns false if an s64 overflowed.
  bool (*run)(const IndexedRows& rows);
};

// A line of x, a dense line of the selection, and memory to prefetch with each element.
struct Picks {
  Byte *x, *selection;
  const Byte* ahead;
  Index ahead_step;
};

// Exported as "gather" and "replace", for one element type of each size and then the indices' type.
struct PickingLoops {
  static constexpr const char* kKind = "picking";
  // Takes dense indices in order, and returns how many. It may leave the last few, and stops at
  // one that is out of range.
  Index (*run)(const AxisIndices& indices, const Picks& picks);
};

}  // namespace transom
