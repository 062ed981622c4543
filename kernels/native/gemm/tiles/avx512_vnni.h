// The integer tile for AVX-512 VNNI. vpdpbusd sums four unsigned by signed bytes into 32 bits.
#pragma once

#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

struct IntegerTile {
  using A = u8;
  using B = s8;
  using Sum = s32;
  typedef s32 Vector __attribute__((vector_size(64)));
  static constexpr Index kRows = 8, kColumns = 32, kGroup = 4, kDepthStep = 4;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[2], const A* a, Index a_stride, const B* b) {
    const Vector left = read<Vector>(b), right = read<Vector>(b + sizeof(Vector));
    unroll<Rows>([&](int row) {
      const Vector values = Vector{} + read<s32>(a + row * a_stride);
      sums[row][0] = add_products(sums[row][0], values, left);
      sums[row][1] = add_products(sums[row][1], values, right);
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
