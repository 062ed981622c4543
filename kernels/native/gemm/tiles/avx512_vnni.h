// The integer tiles for AVX-512 VNNI. vpdpbusd sums four unsigned by signed bytes into 32 bits, and
// vpdpwssd two products of words.
#pragma once

#include "gemm/convert.h"
#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

// Only the sums take 512 bits. Bytes are packed with AVX2's lanes.
constexpr Index kWidth = 16;
using WideIntegers = Fixed<s32, kWidth>;

// It is wide because loads bind: Ice Lake does little more than one of these a cycle.
template <class Left, class Right>
struct VnniTile {
  using A = Left;
  using B = Right;
  using Sum = s32;
  using Vector = WideIntegers;
  static constexpr Index kRows = 6, kColumns = 64, kGroup = 4 / kSize<A>, kDepthStep = kGroup;
  static constexpr Index kSlabDepth = 1024;
  static constexpr int kVectors = kColumns / kWidth;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[kVectors], const A* a, Index a_stride,
                                  const B* b) {
    Vector columns[kVectors];
    unroll<kVectors>([&](int at) { columns[at] = read<Vector>(b + at * kWidth * kGroup); });
    unroll<Rows>([&](int row) {
      const Vector values = Vector{} + read<s32>(a + row * a_stride);
      unroll<kVectors>(
          [&](int at) { sums[row][at] = add_products(sums[row][at], values, columns[at]); });
    });
  }

  static s32 row_sum(const A* a, Index depth) {
    const Index rest = depth % sizeof(Vector), whole = depth - rest;
    const auto in_eights = [](__m512i bytes) { return _mm512_sad_epu8(bytes, __m512i{}); };
    __m512i sums = in_eights(_mm512_maskz_loadu_epi8((u64{1} << rest) - 1, a + whole));
    for (Index at = 0; at < whole; at += sizeof sums) sums += in_eights(read<__m512i>(a + at));
    const __m256i halves =
        _mm512_maskz_extracti64x4_epi64(15, sums, 0) + _mm512_maskz_extracti64x4_epi64(15, sums, 1);
    const __m128i quarters = _mm256_castsi256_si128(halves) + _mm256_extracti128_si256(halves, 1);
    return _mm_cvtsi128_si32(quarters + _mm_unpackhi_epi64(quarters, quarters));
  }

  // Given the intrinsic, GCC copies every sum to another register and back.
  TRANSOM_INLINE static Vector add_products(Vector sums, Vector a, Vector b) {
    if constexpr (sizeof(A) == 1) asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    if constexpr (sizeof(A) == 2) asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

using IntegerTile = VnniTile<u8, s8>;

}  // namespace transom::TRANSOM_ISA::gemm
