// The ISA's widest floats. The lane layer stops at 256 bits, since only products gain from more.
#pragma once

#include "gemm/product.h"
#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

#if defined(__AVX512F__)

typedef f32 WideFloats __attribute__((vector_size(64)));
typedef s32 WideIntegers __attribute__((vector_size(64)));

TRANSOM_INLINE WideFloats multiply_add(WideFloats a, WideFloats b, WideFloats c) {
  return _mm512_fmadd_ps(a, b, c);
}

TRANSOM_INLINE WideIntegers load_wide_bytes(const void* from) {
  return WideIntegers(_mm512_maskz_cvtepu8_epi32(0xFFFF, load_128(from)));
}

#else

using WideFloats = F32;
using WideIntegers = S32;

// Fused on the vector ISAs. A CPU that has none of them may have to emulate a fused one.
TRANSOM_INLINE F32 multiply_add(F32 a, F32 b, F32 c) {
  return kLanes == 1 ? a * b + c : fma(a, b, c);
}

TRANSOM_INLINE S32 load_wide_bytes(const void* from) { return load_widened<u8>(from); }

#endif

constexpr Index kWidth = sizeof(WideFloats) / sizeof(f32);

}  // namespace transom::TRANSOM_ISA::gemm
