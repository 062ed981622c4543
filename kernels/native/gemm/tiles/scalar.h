// The integer tile in portable C++.
#pragma once

#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

struct IntegerTile {
  using A = s16;
  using B = s16;
  using Sum = s32;
  using Vector = s32;
  static constexpr Index kRows = 1, kColumns = 16, kGroup = 1, kDepthStep = 1;

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[kColumns], const A* a, Index, const B* b) {
    unroll<kColumns>([&](int column) { sums[0][column] += *a * b[column]; });
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
