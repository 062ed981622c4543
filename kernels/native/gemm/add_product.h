// A fused multiply-add that leaves its sum in its register.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

TRANSOM_INLINE void add_product(F32& sums, F32 a, F32 b) {
#if defined(__AVX2__)
  // Given the intrinsic, GCC moves sums from register to register.
  F32 result = sums;
  asm("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
  sums = result;
#else
  sums = fma(a, b, sums);
#endif
}

#if defined(__ARM_NEON) && !defined(TRANSOM_SCALAR_LANES)
#define TRANSOM_LANE_PRODUCTS

// The same with one lane of `a` for all.
template <int Lane>
TRANSOM_INLINE void add_lane_product(F32& sums, F32 a, F32 b) {
  F32 result = sums;
  asm("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(result) : "w"(b), "w"(a), "i"(Lane));
  sums = result;
}
#endif

}  // namespace transom::TRANSOM_ISA::gemm
