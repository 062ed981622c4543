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

// Of f32 or f16.
template <class T>
TRANSOM_INLINE WideFloats load_wide(const void* from) {
  if constexpr (sizeof(T) == 2) return _mm512_maskz_cvtph_ps(0xFFFF, read<__m256i>(from));
  return read<WideFloats>(from);
}

template <class T>
TRANSOM_INLINE void store_wide(void* to, WideFloats values) {
  if constexpr (sizeof(T) == 4) return store(to, values);
  store(to, _mm512_maskz_cvtps_ph(0xFFFF, values, _MM_FROUND_TO_NEAREST_INT));
}

#else

using WideFloats = F32;
using WideIntegers = S32;

TRANSOM_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return fma(a, b, c); }

TRANSOM_INLINE S32 load_wide_bytes(const void* from) { return load_widened<u8>(from); }

template <class T>
TRANSOM_INLINE F32 load_wide(const void* from) {
  return load_as_float<T>(from);
}

template <class T>
TRANSOM_INLINE void store_wide(void* to, F32 values) {
  store_float<T>(to, values);
}

#endif

constexpr Index kWidth = sizeof(WideFloats) / sizeof(f32);

TRANSOM_INLINE void add_product(WideFloats& sums, WideFloats a, WideFloats b) {
#if defined(__AVX2__)
  // Given the intrinsic, GCC moves sums from register to register.
  WideFloats result = sums;
  asm("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
  sums = result;
#else
  sums = multiply_add(a, b, sums);
#endif
}

}  // namespace transom::TRANSOM_ISA::gemm
