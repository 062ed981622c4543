// The integer tile for NEON's dot-product extension. sdot sums four products of bytes in 32 bits.
#pragma once

#include "gemm/tiles/neon_bytes.h"

namespace transom::TRANSOM_ISA::gemm {

struct IntegerTile : ByteTile {
  static constexpr Index kRows = 4, kGroup = 4;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[4], const A* a, Index a_stride, const B* b) {
    int8x16_t values[Rows];
    unroll<Rows>([&](int row) { values[row] = vld1q_s8(a + row * a_stride); });
    add_lane<Rows, 0>(sums, values, b);
    add_lane<Rows, 1>(sums, values, b);
    add_lane<Rows, 2>(sums, values, b);
    add_lane<Rows, 3>(sums, values, b);
  }

 private:
  template <int Rows, int Lane>
  TRANSOM_INLINE static void add_lane(Vector (*sums)[4], const int8x16_t* a, const B* b) {
    unroll<4>([&](int quarter) {
      const int8x16_t columns = vld1q_s8(b + Lane * kGroup * kColumns + 16 * quarter);
      unroll<Rows>([&](int row) {
        sums[row][quarter] = vdotq_laneq_s32(sums[row][quarter], columns, a[row], Lane);
      });
    });
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
