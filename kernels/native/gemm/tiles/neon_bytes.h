// What the NEON tiles that multiply signed bytes share.
#pragma once

#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

struct ByteTile {
  using A = s8;
  using B = s8;
  using Sum = s32;
  using Vector = int32x4_t;
  static constexpr Index kColumns = 16, kDepthStep = 16;

  static s32 row_sum(const A* a, Index depth) {
    Vector sums = {};
    for (Index at = 0; at < depth; at += kDepthStep) {
      sums = vdotq_s32(sums, vld1q_s8(a + at), vdupq_n_s8(1));
    }
    return vaddvq_s32(sums);
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
