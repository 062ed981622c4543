// What the NEON tiles that multiply a vector of columns by a lane of each row share.
//
// In-order cores spend a cycle on each load, and stall on a value that has only just been asked
// for. So these tiles are as tall as the registers allow, and load each vector a turn ahead.
#pragma once

#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

// 24 registers hold sums, 6 hold rows, and 2 hold columns by turns.
constexpr Index kLaneTileRows = 6;

// GCC would move an ordinary load out of its turn. Shorter tiles are left to it, because around
// assembly it keeps the sums of several panels in memory.
template <class V, int Rows>
TRANSOM_INLINE V load_in_order(const void* from) {
  if constexpr (Rows < kLaneTileRows) return read<V>(from);
  V vector;
  asm volatile("ldr %q0, %1" : "=w"(vector) : "m"(*static_cast<const V*>(from)));
  return vector;
}

// Hides how a row's offset was made, or the compiler would make it anew in every step.
TRANSOM_INLINE Index opaque(Index offset) {
  asm("" : "+r"(offset));
  return offset;
}

// `Tile::add_products<Turn>(sums, row, columns)` multiplies one vector of the step's panel.
template <class Tile, int Turn, int Rows, class V>
TRANSOM_INLINE void take_turns(int32x4_t (*sums)[4], const V (&rows)[Rows], V columns,
                               const typename Tile::B* b) {
  constexpr bool kIsLast = Turn + 1 == Tile::kColumns;
  const V next = kIsLast ? V{} : load_in_order<V, Rows>(b + (Turn + 1) * Tile::kDepthStep);
  unroll<Rows>([&](int row) { Tile::template add_products<Turn>(sums[row], rows[row], columns); });
  if constexpr (!kIsLast) take_turns<Tile, Turn + 1>(sums, rows, next, b);
}

// A step that is as deep as one vector `V`.
template <class Tile, int Rows, class V, class T>
TRANSOM_INLINE void step_by_lanes(int32x4_t (*sums)[4], const T* a, Index a_stride, const T* b) {
  static_assert(Tile::kDepthStep * sizeof(T) == sizeof(V));
  const V columns = load_in_order<V, Rows>(b);
  V rows[Rows];
  unroll<Rows>([&](int row) { rows[row] = load_in_order<V, Rows>(a + opaque(row * a_stride)); });
  take_turns<Tile, 0>(sums, rows, columns, b);
}

}  // namespace transom::TRANSOM_ISA::gemm
