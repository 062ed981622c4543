// The integer tile for baseline NEON. It multiplies words, because adding two products of bytes in
// 16 bits overflows at -128 * -128.
#pragma once

#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

struct IntegerTile {
  using A = s16;
  using B = s16;
  using Sum = s32;
  using Vector = int32x4_t;
  static constexpr Index kRows = 4, kColumns = 16, kGroup = 1, kDepthStep = 4;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[4], const A* a, Index a_stride, const B* b) {
    int16x4_t values[Rows];
    unroll<Rows>([&](int row) { values[row] = vld1_s16(a + row * a_stride); });
    add_lane<Rows, 0>(sums, values, b);
    add_lane<Rows, 1>(sums, values, b);
    add_lane<Rows, 2>(sums, values, b);
    add_lane<Rows, 3>(sums, values, b);
  }

 private:
  template <int Rows, int Lane>
  TRANSOM_INLINE static void add_lane(Vector (*sums)[4], const int16x4_t* a, const B* b) {
    unroll<2>([&](int half) {
      const int16x8_t columns = vld1q_s16(b + Lane * kColumns + 8 * half);
      unroll<Rows>([&](int row) {
        Vector* pair = sums[row] + 2 * half;
        pair[0] = vmlal_lane_s16(pair[0], vget_low_s16(columns), a[row], Lane);
        pair[1] = vmlal_high_lane_s16(pair[1], columns, a[row], Lane);
      });
    });
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
