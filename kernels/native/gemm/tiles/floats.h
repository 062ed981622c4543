// The f32 tile, for every ISA.
#pragma once

#include "gemm/tiles/tile.h"
#include "gemm/widest.h"

namespace transom::TRANSOM_ISA::gemm {

struct FloatTile {
  using A = f32;
  using B = f32;
  using Sum = f32;
  using Vector = WideFloats;
  static constexpr Index kColumns = kWidth > 8 ? 32 : 16, kGroup = 1, kDepthStep = 2;
  static constexpr Index kRows = kWidth == 1 ? 1 : kWidth == 4 ? 4 : kWidth == 8 ? 6 : 8;
  static constexpr int kStepsAtOnce = kWidth == 8 ? 2 : 1;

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
