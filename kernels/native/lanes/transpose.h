// Reading a square of floats by columns.
#pragma once

#include <utility>

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

#if !defined(TRANSOM_SCALAR_LANES)
// The steps of a transposition, each of which is one instruction for each result. Runs of 1 and 2
// lanes interleave within groups of 16 bytes, and longer ones change places.
template <int Run, int Half>
consteval int source_lane(int lane) {
  const int own = Run < 4 ? lane / 4 * 4 + 2 * Half + (Run == 1 ? lane % 4 / 2 : lane % 2)
                          : (lane & ~Run) + Half * Run;
  return lane & Run ? own + kLanes : own;
}

template <int Run, int... Lane>
TRANSOM_INLINE void interleave(F32 (&square)[kLanes], std::integer_sequence<int, Lane...>) {
  unroll<kLanes>([&](int row) {
    if (row & Run) return;
    const F32 a = square[row], b = square[row + Run];
    square[row] = __builtin_shufflevector(a, b, source_lane<Run, 0>(Lane)...);
    square[row + Run] = __builtin_shufflevector(a, b, source_lane<Run, 1>(Lane)...);
  });
  if constexpr (2 * Run < kLanes)
    interleave<2 * Run>(square, std::integer_sequence<int, Lane...>());
}
#endif

// Calls `use(column, vector)` for each column in order. `row_at(row)` is called in order too.
template <class RowAt, class Use>
TRANSOM_INLINE void transpose_square(const RowAt& row_at, const Use& use) {
  F32 square[kLanes];
  unroll<kLanes>([&](int row) { square[row] = row_at(row); });
#if !defined(TRANSOM_SCALAR_LANES)
  interleave<1>(square, std::make_integer_sequence<int, kLanes>());
#endif
  constexpr int kOrder[] = {0, 2, 1, 3};  // in which the first two steps leave each four columns
  unroll<kLanes>([&](int column) { use(column, square[column / 4 * 4 + kOrder[column % 4]]); });
}

}  // namespace transom::TRANSOM_ISA
