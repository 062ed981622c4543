// The integer tile for AVX-512 VNNI. vpdpbusd sums four unsigned by signed bytes into 32 bits.
#pragma once

#include "gemm/tiles/tile.h"
#include "gemm/widest.h"

namespace transom::TRANSOM_ISA::gemm {

struct IntegerTile {
  using A = u8;
  using B = s8;
  using Sum = s32;
  using Vector = WideIntegers;
  static constexpr Index kRows = 8, kColumns = 32, kGroup = 4, kDepthStep = 4;
  static constexpr int kVectors = kColumns / kWidth;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[kVectors], const A* a, Index a_stride,
                                  const B* b) {
    Vector columns[kVectors];
    unroll<kVectors>([&](int at) { columns[at] = read<Vector>(b + at * sizeof(Vector)); });
    unroll<Rows>([&](int row) {
      const Vector values = Vector{} + read<s32>(a + row * a_stride);
      unroll<kVectors>(
          [&](int at) { sums[row][at] = add_products(sums[row][at], values, columns[at]); });
    });
  }

  static s32 row_sum(const A* a, Index depth) {
    __m256i sums = {};
    for (Index at = 0; at < depth; at += sizeof sums) {
      const __mmask32 present = (u64{1} << min<Index>(depth - at, sizeof sums)) - 1;
      sums += _mm256_sad_epu8(_mm256_maskz_loadu_epi8(present, a + at), __m256i{});
    }
    return static_cast<s32>(sums[0] + sums[1] + sums[2] + sums[3]);
  }

 private:
  // Given the intrinsic, GCC copies every sum to another register and back.
  TRANSOM_INLINE static Vector add_products(Vector sums, Vector a, Vector b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
