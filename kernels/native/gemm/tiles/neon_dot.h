// The integer tile for NEON's dot-product extension. sdot sums four products of bytes in 32 bits.
#pragma once

#include "gemm/tiles/neon_bytes.h"
#include "gemm/tiles/neon_lanes.h"

namespace transom::TRANSOM_ISA::gemm {

struct IntegerTile : ByteTile {
  static constexpr Index kRows = kLaneTileRows, kGroup = 4;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[4], const A* a, Index a_stride, const B* b) {
    step_by_lanes<IntegerTile, Rows, int8x16_t>(sums, a, a_stride, b);
  }

  // Given the intrinsic, GCC spills a sum.
  template <int Turn>
  TRANSOM_INLINE static void add_products(Vector* sums, int8x16_t row, int8x16_t columns) {
    Vector sum = sums[Turn % 4];
    asm("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(columns), "w"(row), "i"(Turn / 4));
    sums[Turn % 4] = sum;
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
