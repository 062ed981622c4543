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

}  // namespace transom::TRANSOM_ISA::gemm
