// The integer tile for NEON's i8mm extension. smmla multiplies two rows by two columns, eight
// deep, so each register of sums is a 2x2 block.
#pragma once

#include "gemm/tiles/neon_bytes.h"

namespace transom::TRANSOM_ISA::gemm {

struct IntegerTile : ByteTile {
  static constexpr Index kRows = 4, kGroup = 8, kRowGroup = 2;

  // A pair of rows keeps the blocks of even column pairs in its first row, and of odd ones in its
  // second. A last row on its own is paired with itself.
  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[4], const A* a, Index a_stride, const B* b) {
    constexpr int kPairs = (Rows + 1) / 2;
    int8x16_t values[2][kPairs];
    unroll<kPairs>([&](int pair) {
      const int8x16_t upper = vld1q_s8(a + 2 * pair * a_stride);
      const int8x16_t lower = vld1q_s8(a + min(2 * pair + 1, Rows - 1) * a_stride);
      values[0][pair] = first_halves(upper, lower);
      values[1][pair] = second_halves(upper, lower);
    });
    unroll<16>([&](int at) {
      const int8x16_t columns = vld1q_s8(b + 16 * at);
      unroll<kPairs>([&](int pair) {
        Vector& block = sums[2 * pair + at % 2][at % 8 / 2];
        block = vmmlaq_s32(block, values[at / 8][pair], columns);
      });
    });
  }

  template <int Rows>
  TRANSOM_INLINE static void untangle(Vector (*sums)[4]) {
    unroll<(Rows + 1) / 2>([&](int pair) {
      unroll<4>([&](int quarter) {
        const Vector even = sums[2 * pair][quarter], odd = sums[2 * pair + 1][quarter];
        sums[2 * pair][quarter] = first_halves(even, odd);
        sums[2 * pair + 1][quarter] = second_halves(even, odd);
      });
    });
  }

 private:
  template <class V>
  TRANSOM_INLINE static V first_halves(V a, V b) {
    return V(vzip1q_s64(int64x2_t(a), int64x2_t(b)));
  }

  template <class V>
  TRANSOM_INLINE static V second_halves(V a, V b) {
    return V(vzip2q_s64(int64x2_t(a), int64x2_t(b)));
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
