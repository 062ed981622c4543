// 512-bit lanes, for f32, f16 and 32-bit integers only. lanes.h describes the operations.
//
// Float products, long formulas and the like are built on these as well.
// Whatever waits on memory gains nothing.
#pragma once

#include <immintrin.h>

#include <type_traits>

#include "lanes/bits.h"

namespace transom::TRANSOM_ISA {

constexpr char kLaneIsa[] = "avx512-vnni";

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(64)));
};
template <class T>
using Vec = typename VectorOf<T>::type;

using U8 = Vec<u8>;
using S16 = Vec<s16>;
using S32 = Vec<s32>;
using F32 = Vec<f32>;

// GCC's unmasked intrinsics start from an undefined vector, and then warn of it.
constexpr __mmask16 kAll = 0xFFFF;

// The instructions give their second operand for a NaN or a tie, so both orders are combined.
TRANSOM_INLINE F32 min(F32 a, F32 b) {
  return _mm512_or_ps(_mm512_maskz_min_ps(kAll, a, b), _mm512_maskz_min_ps(kAll, b, a));
}

TRANSOM_INLINE F32 max(F32 a, F32 b) { return -min(-a, -b); }
TRANSOM_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
TRANSOM_INLINE F32 to_float(S32 a) { return __builtin_convertvector(a, F32); }
TRANSOM_INLINE F32 sqrt(F32 a) { return _mm512_maskz_sqrt_ps(kAll, a); }
TRANSOM_INLINE F32 floor(F32 a) { return _mm512_maskz_roundscale_ps(kAll, a, _MM_FROUND_FLOOR); }
TRANSOM_INLINE F32 rint(F32 a) { return _mm512_maskz_roundscale_ps(kAll, a, _MM_FROUND_RINT); }

template <class Mask>
TRANSOM_INLINE bool any(Mask mask) {
  return _mm512_movepi8_mask(__m512i(mask)) != 0;
}

TRANSOM_INLINE F32 load_half(const void* from) {
  return _mm512_maskz_cvtph_ps(kAll, read<__m256i>(from));
}

TRANSOM_INLINE void store_half(void* to, F32 values) {
  store(to, _mm512_maskz_cvtps_ph(kAll, values, _MM_FROUND_TO_NEAREST_INT));
}

constexpr bool kCanStream = true;

template <class V>
TRANSOM_INLINE void stream(void* to, V values) {
  if constexpr (sizeof values == 32) {
    _mm256_stream_si256(static_cast<__m256i*>(to), __m256i(values));
  } else {
    _mm512_stream_si512(static_cast<__m512i*>(to), __m512i(values));
  }
}

template <class T>
  requires std::is_same_v<T, u8> || std::is_same_v<T, s16>
TRANSOM_INLINE S32 load_widened(const void* from) {
  if constexpr (sizeof(T) == 2) return S32(_mm512_maskz_cvtepi16_epi32(kAll, read<__m256i>(from)));
  return S32(_mm512_maskz_cvtepu8_epi32(kAll, read<__m128i>(from)));
}

TRANSOM_INLINE S32 round_small(F32 a) { return S32(_mm512_maskz_cvtps_epi32(kAll, a)); }

template <class T>
  requires std::is_same_v<T, u8> || std::is_same_v<T, s16>
TRANSOM_INLINE void store_saturated(void* to, S32 a, S32 b, S32 c, S32 d) {
  const __m512i words[] = {_mm512_packs_epi32(__m512i(a), __m512i(b)),
                           _mm512_packs_epi32(__m512i(c), __m512i(d))};
  if constexpr (sizeof(T) == 2) {
    const __m512i in_order{0, 2, 4, 6, 1, 3, 5, 7};
    store(to, _mm512_maskz_permutexvar_epi64(0xFF, in_order, words[0]));
    store(static_cast<Byte*>(to) + sizeof a,
          _mm512_maskz_permutexvar_epi64(0xFF, in_order, words[1]));
  } else {
    const S32 in_order{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const __m512i bytes = _mm512_packus_epi16(words[0], words[1]);
    store(to, _mm512_maskz_permutexvar_epi32(kAll, __m512i(in_order), bytes));
  }
}

template <int Bytes>
  requires(Bytes >= 4)
TRANSOM_INLINE U8 shift_down(U8 a) {
  return U8(_mm512_maskz_alignr_epi32(kAll, __m512i(a), __m512i(a), Bytes / 4));
}

// The shared headers name this.
S16 load_u8_as_s16(const void* from);

}  // namespace transom::TRANSOM_ISA
