// The f32 tile, for every ISA.
#pragma once

#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

// Fused on the vector ISAs. A CPU that has none of them may have to emulate a fused one.
TRANSOM_INLINE F32 multiply_add(F32 a, F32 b, F32 c) {
  return kLanes == 1 ? a * b + c : fma(a, b, c);
}

#if defined(__AVX512F__)
typedef f32 WidestFloats __attribute__((vector_size(64)));

TRANSOM_INLINE WidestFloats multiply_add(WidestFloats a, WidestFloats b, WidestFloats c) {
  return _mm512_fmadd_ps(a, b, c);
}
#else
using WidestFloats = F32;
#endif

struct FloatTile {
  using A = f32;
  using B = f32;
  using Sum = f32;
  using Vector = WidestFloats;
  static constexpr Index kWidth = sizeof(Vector) / sizeof(f32);
  static constexpr Index kColumns = kWidth > 8 ? 32 : 16, kGroup = 1, kDepthStep = 2;
  static constexpr Index kRows = kWidth == 1 ? 1 : kWidth == 4 ? 4 : 6;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[kColumns / kWidth], const A* a, Index a_stride,
                                  const B* b) {
    unroll<kDepthStep>([&](int depth) {
      unroll<Rows>([&](int row) {
        const Vector value = a[row * a_stride + depth] - Vector{};
        unroll<kColumns / kWidth>([&](int at) {
          const Vector columns = read<Vector>(b + depth * kColumns + at * kWidth);
          sums[row][at] = multiply_add(value, columns, sums[row][at]);
        });
      });
    });
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
