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
      const auto value_of = [&](int row) { return a[row * a_stride + depth]; };
      add_products<Rows>(sums, value_of, b + depth * kColumns);
    });
  }

  // Adds one row of a panel, times `value_of(row)`, to each row of sums.
  template <int Rows, class ValueOf>
  TRANSOM_INLINE static void add_products(Vector (*sums)[kColumns / kWidth],
                                          const ValueOf& value_of, const B* b) {
    unroll<Rows>([&](int row) {
      const Vector value = value_of(row) - Vector{};
      unroll<kColumns / kWidth>([&](int at) {
        sums[row][at] = add_product(sums[row][at], value, read<Vector>(b + at * kWidth));
      });
    });
  }

 private:
  TRANSOM_INLINE static Vector add_product(Vector sums, Vector a, Vector b) {
#if defined(__AVX2__)
    // Given the intrinsic, GCC moves sums from register to register.
    asm("vfmadd231ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#else
    return multiply_add(a, b, sums);
#endif
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
