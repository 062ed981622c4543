// The loops that the reduce driver runs. A fold combines many elements into one total. Pitches are
// in bytes.
#pragma once

#include "core/types.h"

namespace transom {

// A core fetches several distant streams from memory about twice as fast as it fetches one, so
// `along_rows` works on this many rows at once.
constexpr int kFoldStreams = 4;

// The order of a float sum or product; see ops/summation.py.
constexpr Index kBlockTerms = 4096, kPartials = 32;
// The most rows that `in_halves` takes.
constexpr int kHalvedRows = 8;

// A matrix with dense rows, and where its totals go.
struct FoldBlock {
  const Byte* x;
  Index rows, pitch, columns;
  Byte* totals;
  // For a fold that finds an extreme: where each one lies.
  s32* indices;
  // Whether `down_columns` starts afresh, rather than from what `totals` holds.
  bool fresh;
  // Of a quantized product.
  f32 scale;
  s32 zero_point;
  // For `in_halves`: so many matrices, whose totals follow each other.
  Index planes = 1, plane_pitch = 0;
};

// Exported for the input's type and the total's.
struct FoldLoops {
  static constexpr const char* kKind = "fold";
  Type input, total;
  bool finds_index;
  // Only `in_pairs` takes fewer columns, and `in_halves`, which then overruns rows and totals.
  Index least_columns;
  // A total per column, of its rows in order.
  void (*down_columns)(const FoldBlock& block);
  // A total per row. If the fold rounds, each row is a block.
  void (*along_rows)(const FoldBlock& block);
  // The rest is for a fold that rounds. A total per column, of its rows folded in halves.
  void (*in_halves)(const FoldBlock& block) = nullptr;
  // A total per row, of any number of blocks' totals.
  void (*in_pairs)(const FoldBlock& block) = nullptr;
};

}  // namespace transom
