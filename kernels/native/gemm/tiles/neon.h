// The integer tile for baseline NEON. It multiplies words, because adding two products of bytes in
// 16 bits overflows at -128 * -128.
#pragma once

#include "gemm/tiles/neon_lanes.h"

namespace transom::TRANSOM_ISA::gemm {

struct IntegerTile {
  using A = s16;
  using B = s16;
  using Sum = s32;
  using Vector = int32x4_t;
  static constexpr Index kRows = kLaneTileRows, kColumns = 16, kGroup = 1, kDepthStep = 8;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[4], const A* a, Index a_stride, const B* b) {
    step_by_lanes<IntegerTile, Rows, int16x8_t>(sums, a, a_stride, b);
  }

  template <int Turn>
  TRANSOM_INLINE static void add_products(Vector* sums, int16x8_t row, int16x8_t columns) {
    Vector* pair = sums + Turn % 2 * 2;
    pair[0] = vmlal_laneq_s16(pair[0], vget_low_s16(columns), row, Turn / 2);
    pair[1] = vmlal_high_laneq_s16(pair[1], columns, row, Turn / 2);
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
