// The lane layer on AVX2, with FMA and F16C. lanes.h describes the operations.
#pragma once

#include <immintrin.h>

#include "lanes/bits.h"

namespace transom::TRANSOM_ISA {

constexpr char kLaneIsa[] = "avx2";

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(32)));
};
template <class T>
using Vec = typename VectorOf<T>::type;

using U8 = Vec<u8>;
using S8 = Vec<s8>;
using U16 = Vec<u16>;
using S16 = Vec<s16>;
using U32 = Vec<u32>;
using S32 = Vec<s32>;
using F32 = Vec<f32>;

// The intrinsics take every integer vector as one type.
template <class V>
TRANSOM_INLINE __m256i raw(V values) {
  return __m256i(values);
}

TRANSOM_INLINE U8 add_sat(U8 a, U8 b) { return U8(_mm256_adds_epu8(raw(a), raw(b))); }
TRANSOM_INLINE S16 add_sat(S16 a, S16 b) { return S16(_mm256_adds_epi16(raw(a), raw(b))); }
TRANSOM_INLINE S8 add_sat(S8 a, S8 b) { return S8(_mm256_adds_epi8(raw(a), raw(b))); }
TRANSOM_INLINE U16 add_sat(U16 a, U16 b) { return U16(_mm256_adds_epu16(raw(a), raw(b))); }
TRANSOM_INLINE U32 add_sat(U32 a, U32 b) { return U32(_mm256_min_epu32(raw(a), raw(~b))) + b; }

TRANSOM_INLINE U8 subtract_sat(U8 a, U8 b) { return U8(_mm256_subs_epu8(raw(a), raw(b))); }
TRANSOM_INLINE S16 subtract_sat(S16 a, S16 b) { return S16(_mm256_subs_epi16(raw(a), raw(b))); }
TRANSOM_INLINE S8 subtract_sat(S8 a, S8 b) { return S8(_mm256_subs_epi8(raw(a), raw(b))); }
TRANSOM_INLINE U16 subtract_sat(U16 a, U16 b) { return U16(_mm256_subs_epu16(raw(a), raw(b))); }
TRANSOM_INLINE U32 subtract_sat(U32 a, U32 b) { return U32(_mm256_max_epu32(raw(a), raw(b))) - b; }

// `wrapped`, or the limit on `a`'s side of zero in the lanes where `overflow` is negative.
TRANSOM_INLINE S32 limit_where(S32 overflow, S32 a, S32 wrapped) {
  return S32(_mm256_blendv_ps(F32(wrapped), F32((a >> 31) ^ INT32_MAX), F32(overflow)));
}

TRANSOM_INLINE S32 add_sat(S32 a, S32 b) {
  const S32 sum = a + b;
  return limit_where((sum ^ a) & (sum ^ b), a, sum);
}

TRANSOM_INLINE S32 subtract_sat(S32 a, S32 b) {
  const S32 difference = a - b;
  return limit_where((a ^ b) & (a ^ difference), a, difference);
}

// The instructions give their second operand for a NaN or a tie, so both orders are combined.
TRANSOM_INLINE F32 min(F32 a, F32 b) {
  return _mm256_or_ps(_mm256_min_ps(a, b), _mm256_min_ps(b, a));
}

TRANSOM_INLINE F32 max(F32 a, F32 b) {
  const F32 larger = _mm256_and_ps(_mm256_max_ps(a, b), _mm256_max_ps(b, a));
  return _mm256_or_ps(larger, _mm256_cmp_ps(a, b, _CMP_UNORD_Q));
}

TRANSOM_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }

TRANSOM_INLINE S32 multiply_q31(S32 a, S32 b) {
  const __m256i half = _mm256_set1_epi64x(1 << 30);
  const __m256i even = _mm256_mul_epi32(raw(a), raw(b)) + half;
  const __m256i odd =
      _mm256_mul_epi32(_mm256_srli_epi64(raw(a), 32), _mm256_srli_epi64(raw(b), 32)) + half;
  return S32(_mm256_blend_epi32(_mm256_srli_epi64(even, 31), odd + odd, 0b10101010));
}

TRANSOM_INLINE S32 shift_left_sat(S32 a, S32 places) {
  const S32 shifted = a << places;
  return limit_where((shifted >> places) != a, a, shifted);
}

TRANSOM_INLINE S32 shift_right_round(S32 a, S32 places) {
  const U32 half = (U32{} + 1) << U32(places) >> 1;
  const U32 magnitude = (U32(_mm256_abs_epi32(raw(a))) + half) >> U32(places);
  return S32(_mm256_sign_epi32(raw(magnitude), raw(a)));
}

TRANSOM_INLINE F32 to_float(S32 a) { return _mm256_cvtepi32_ps(raw(a)); }
TRANSOM_INLINE F32 floor(F32 a) { return _mm256_floor_ps(a); }
TRANSOM_INLINE F32 sqrt(F32 a) { return _mm256_sqrt_ps(a); }
TRANSOM_INLINE F32 rint(F32 a) { return _mm256_round_ps(a, _MM_FROUND_RINT); }

// The conversions give INT32_MIN for whatever does not fit.
TRANSOM_INLINE S32 saturate_converted(__m256i converted, F32 a) {
  return (S32(converted) ^ (a >= 0x1p31f)) & (a == a);
}

TRANSOM_INLINE S32 round_to_int(F32 a) { return saturate_converted(_mm256_cvtps_epi32(a), a); }
TRANSOM_INLINE S32 truncate_to_int(F32 a) { return saturate_converted(_mm256_cvttps_epi32(a), a); }

TRANSOM_INLINE S32 round_small(F32 a) { return S32(_mm256_cvtps_epi32(a)); }

TRANSOM_INLINE S32 round_for_narrowing(F32 a) {
  return round_small(_mm256_min_ps(a, _mm256_set1_ps(0x1p30f)));
}

template <class Mask>
TRANSOM_INLINE bool any(Mask mask) {
  return _mm256_movemask_epi8(raw(mask)) != 0;
}

template <class T, class Mask>
TRANSOM_INLINE Index first_set(Mask mask) {
  return __builtin_ctz(_mm256_movemask_epi8(raw(mask)) | 1u << 31) / sizeof(T);
}

TRANSOM_INLINE __m128i load_128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

template <class T>
TRANSOM_INLINE S32 load_widened(const void* from) {
  if constexpr (sizeof(T) == 1) {
    const __m128i bytes = _mm_loadl_epi64(static_cast<const __m128i*>(from));
    return S32(std::is_signed_v<T> ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
  } else if constexpr (sizeof(T) == 2) {
    const __m128i words = load_128(from);
    return S32(std::is_signed_v<T> ? _mm256_cvtepi16_epi32(words) : _mm256_cvtepu16_epi32(words));
  } else {
    return read<S32>(from);
  }
}

template <class T>
TRANSOM_INLINE __m256i widen_to_64(__m128i a) {
  constexpr bool kSigned = std::is_signed_v<T>;
  if constexpr (sizeof(T) == 1) return kSigned ? _mm256_cvtepi8_epi64(a) : _mm256_cvtepu8_epi64(a);
  if constexpr (sizeof(T) == 2)
    return kSigned ? _mm256_cvtepi16_epi64(a) : _mm256_cvtepu16_epi64(a);
  return kSigned ? _mm256_cvtepi32_epi64(a) : _mm256_cvtepu32_epi64(a);
}

// Packing works within each half of a register, so these leave the halves interleaved.
template <class T>
TRANSOM_INLINE __m256i pack_to_16(S32 a, S32 b) {
  return std::is_same_v<T, u16> ? _mm256_packus_epi32(raw(a), raw(b))
                                : _mm256_packs_epi32(raw(a), raw(b));
}

template <class T>
TRANSOM_INLINE __m256i pack_to_8(__m256i a, __m256i b) {
  return std::is_signed_v<T> ? _mm256_packs_epi16(a, b) : _mm256_packus_epi16(a, b);
}

TRANSOM_INLINE __m256i order_quarters(__m256i packed) {
  return _mm256_permute4x64_epi64(packed, 0b11011000);
}

TRANSOM_INLINE __m256i order_eighths(__m256i packed) {
  return _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

template <class T>
TRANSOM_INLINE void store_saturated(void* to, S32 a) {
  const __m256i words = pack_to_16<T>(a, a);
  if constexpr (sizeof(T) == 2) {
    store(to, _mm256_castsi256_si128(order_quarters(words)));
  } else {
    const __m256i bytes = order_eighths(pack_to_8<T>(words, words));
    _mm_storel_epi64(static_cast<__m128i*>(to), _mm256_castsi256_si128(bytes));
  }
}

template <class T>
TRANSOM_INLINE void store_saturated(void* to, S32 a, S32 b, S32 c, S32 d) {
  const __m256i first = pack_to_16<T>(a, b), second = pack_to_16<T>(c, d);
  if constexpr (sizeof(T) == 2) {
    store(to, order_quarters(first));
    store(static_cast<Byte*>(to) + sizeof first, order_quarters(second));
  } else {
    store(to, order_eighths(pack_to_8<T>(first, second)));
  }
}

TRANSOM_INLINE F32 load_half(const void* from) { return _mm256_cvtph_ps(load_128(from)); }

TRANSOM_INLINE void store_half(void* to, F32 values) {
  store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

TRANSOM_INLINE S16 load_u8_as_s16(const void* from) {
  return S16(_mm256_cvtepu8_epi16(load_128(from)));
}

template <class T>
TRANSOM_INLINE void store_saturated_bytes(void* to, S16 a, S16 b) {
  store(to, order_quarters(pack_to_8<T>(raw(a), raw(b))));
}

template <int Bytes>
TRANSOM_INLINE U8 shift_down(U8 a) {
  if constexpr (Bytes == 16) return U8(_mm256_permute2x128_si256(raw(a), raw(a), 1));
  return U8(_mm256_srli_si256(raw(a), Bytes));
}

TRANSOM_INLINE U8 load_groups(const Byte* from, Index stride) {
  return U8(_mm256_set_m128i(load_128(from + stride), load_128(from)));
}

TRANSOM_INLINE void store_groups(Byte* to, Index stride, U8 a) {
  store(to, _mm256_castsi256_si128(raw(a)));
  store(to + stride, _mm256_extracti128_si256(raw(a), 1));
}

template <int Count>
TRANSOM_INLINE void store_grouped(Byte* to, const U8 (&vectors)[Count]) {
  const auto group = [&](int number) { return raw(vectors[number % Count]); };
#pragma GCC unroll 4
  for (int first = 0; first < 2 * Count; first += 2) {
    const __m256i a = group(first), b = group(first + 1);
    store(to + 16 * first, first + 1 < Count ? _mm256_permute2x128_si256(a, b, 0x20)
                           : first < Count   ? _mm256_blend_epi32(a, b, 0xF0)
                                             : _mm256_permute2x128_si256(a, b, 0x31));
  }
}

TRANSOM_INLINE U8 shuffle(U8 a, U8 indices) {
  return U8(_mm256_shuffle_epi8(raw(a), raw(indices)));
}

// A quarter has four bytes of each group, so nothing has to cross between the groups.
template <class T>
TRANSOM_INLINE S32 load_quarter(const Byte* from, int quarter) {
  const U8 bytes = read<U8>(from) ^ u8 { std::is_signed_v<T> ? 128 : 0 };
  return S32(shuffle(bytes, U8(U32{0, 1, 2, 3, 0, 1, 2, 3} + (0x80808000 + 4 * quarter))));
}

template <class T>
TRANSOM_INLINE void store_quarters(void* to, S32 a, S32 b, S32 c, S32 d) {
  store(to, pack_to_8<T>(pack_to_16<T>(a, b), pack_to_16<T>(c, d)));
}

template <int Size>
TRANSOM_INLINE U8 zip_low(U8 a, U8 b) {
  if constexpr (Size == 1) return U8(_mm256_unpacklo_epi8(raw(a), raw(b)));
  if constexpr (Size == 2) return U8(_mm256_unpacklo_epi16(raw(a), raw(b)));
  if constexpr (Size == 4) return U8(_mm256_unpacklo_epi32(raw(a), raw(b)));
  return U8(_mm256_unpacklo_epi64(raw(a), raw(b)));
}

template <int Size>
TRANSOM_INLINE U8 zip_high(U8 a, U8 b) {
  if constexpr (Size == 1) return U8(_mm256_unpackhi_epi8(raw(a), raw(b)));
  if constexpr (Size == 2) return U8(_mm256_unpackhi_epi16(raw(a), raw(b)));
  if constexpr (Size == 4) return U8(_mm256_unpackhi_epi32(raw(a), raw(b)));
  return U8(_mm256_unpackhi_epi64(raw(a), raw(b)));
}

TRANSOM_INLINE U8 look_up_256(const Byte* table, U8 indices) {
  const auto group = [table](int number) {
    return U8(_mm256_broadcastsi128_si256(load_128(table + 16 * number)));
  };
  U8 lower{}, upper{}, remaining = indices & 127;
#pragma GCC unroll 8
  for (int number = 0; number < 8; ++number, remaining -= 16) {
    const U8 within = add_sat(remaining, U8{} + 112);  // 128 or more outside this group
    lower |= shuffle(group(number), within);
    upper |= shuffle(group(number + 8), within);
  }
  return U8(_mm256_blendv_epi8(raw(lower), raw(upper), raw(indices)));
}

TRANSOM_INLINE S32 running_sums(S32 a) {
  a += S32(_mm256_slli_epi64(raw(a), 32));
  constexpr long long kSecondLane = 0x0706050407060504;
  a += S32(_mm256_shuffle_epi8(raw(a), _mm256_setr_epi64x(-1, kSecondLane, -1, kSecondLane)));
  const __m128i fourth = _mm_shuffle_epi32(_mm256_castsi256_si128(raw(a)), 0xFF);
  return a + S32(_mm256_set_m128i(fourth, _mm_setzero_si128()));
}

TRANSOM_INLINE S32 splat_last(S32 a) {
  return S32(_mm256_permutevar8x32_epi32(raw(a), _mm256_set1_epi32(7)));
}

constexpr bool kCanStream = true;

template <class V>
TRANSOM_INLINE void stream(void* to, V values) {
  if constexpr (sizeof values == 16) {
    _mm_stream_si128(static_cast<__m128i*>(to), __m128i(values));
  } else {
    _mm256_stream_si256(static_cast<__m256i*>(to), raw(values));
  }
}

TRANSOM_INLINE void end_streaming() { _mm_sfence(); }

}  // namespace transom::TRANSOM_ISA
