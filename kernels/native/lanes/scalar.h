// The lane layer with one lane, in portable C++. lanes.h describes the operations.
#pragma once

#include "lanes/bits.h"

namespace transom::TRANSOM_ISA {

constexpr char kLaneIsa[] = "scalar";

template <class T>
using Vec = T;

using U8 = u8;
using S16 = s16;
using U32 = u32;
using S32 = s32;
using F32 = f32;

template <class T>
TRANSOM_INLINE T saturate(s64 value) {
  constexpr s64 kHigh = (s64{1} << (8 * sizeof(T) - std::is_signed_v<T>)) - 1;
  constexpr s64 kLow = std::is_signed_v<T> ? -kHigh - 1 : 0;
  return static_cast<T>(value < kLow ? kLow : value > kHigh ? kHigh : value);
}

template <class T>
TRANSOM_INLINE T add_sat(T a, T b) {
  return saturate<T>(s64{a} + b);
}

template <class T>
TRANSOM_INLINE T subtract_sat(T a, T b) {
  return saturate<T>(s64{a} - b);
}

TRANSOM_INLINE F32 min(F32 a, F32 b) {
  if (a == b) return bit_cast<F32>(bit_cast<u32>(a) | bit_cast<u32>(b));
  return a < b || a != a ? a : b;
}

TRANSOM_INLINE F32 max(F32 a, F32 b) {
  if (a == b) return bit_cast<F32>(bit_cast<u32>(a) & bit_cast<u32>(b));
  return a > b || a != a ? a : b;
}

TRANSOM_INLINE F32 fma(F32 a, F32 b, F32 c) { return __builtin_fmaf(a, b, c); }

TRANSOM_INLINE S32 multiply_q31(S32 a, S32 b) {
  return static_cast<s32>((s64{a} * b + (1 << 30)) >> 31);
}

TRANSOM_INLINE S32 shift_left_sat(S32 a, S32 places) { return saturate<s32>(s64{a} << places); }

TRANSOM_INLINE S32 shift_right_round(S32 a, S32 places) {
  const s64 half = s64{1} << places >> 1;
  return static_cast<s32>(a < 0 ? -((half - a) >> places) : (half + a) >> places);
}

TRANSOM_INLINE F32 to_float(S32 a) { return static_cast<f32>(a); }
TRANSOM_INLINE F32 floor(F32 a) { return __builtin_floorf(a); }
TRANSOM_INLINE F32 sqrt(F32 a) { return __builtin_sqrtf(a); }
TRANSOM_INLINE F32 rint(F32 a) { return __builtin_rintf(a); }

TRANSOM_INLINE S32 truncate_to_int(F32 a) {
  if (a != a) return 0;
  return a >= 0x1p31f ? INT32_MAX : a <= -0x1p31f ? INT32_MIN : static_cast<s32>(a);
}

TRANSOM_INLINE S32 round_to_int(F32 a) { return truncate_to_int(__builtin_rintf(a)); }
TRANSOM_INLINE S32 round_for_narrowing(F32 a) { return round_to_int(a); }

TRANSOM_INLINE S32 round_small(F32 a) { return round_to_int(a); }

TRANSOM_INLINE bool any(bool mask) { return mask; }

template <class T>
TRANSOM_INLINE Index first_set(bool /*mask*/) {
  return 0;
}

template <class T>
TRANSOM_INLINE S32 load_widened(const void* from) {
  return static_cast<s32>(read<T>(from));
}

template <class T>
TRANSOM_INLINE void store_saturated(void* to, S32 a) {
  store(to, saturate<T>(a));
}

template <class T>
TRANSOM_INLINE void store_saturated(void* to, S32 a, S32 b, S32 c, S32 d) {
  const T narrowed[] = {saturate<T>(a), saturate<T>(b), saturate<T>(c), saturate<T>(d)};
  __builtin_memcpy(to, narrowed, sizeof narrowed);
}

template <class T>
TRANSOM_INLINE S32 load_quarter(const Byte* from, int quarter) {
  return from[quarter] ^ (std::is_signed_v<T> ? 128 : 0);
}

template <class T>
TRANSOM_INLINE void store_quarters(void* to, S32 a, S32 b, S32 c, S32 d) {
  store_saturated<T>(to, a, b, c, d);
}

inline F32 load_half(const void* from) {
  const u32 half = read<u16>(from), sign = (half & 0x8000) << 16, shifted = (half & 0x7FFF) << 13;
  const bool finite = (half & 0x7C00) != 0x7C00;
  // The product corrects the exponent's bias, and normalises a subnormal.
  const u32 magnitude =
      finite ? bit_cast<u32>(bit_cast<f32>(shifted) * 0x1p112f) : shifted | 0x7F800000;
  return bit_cast<f32>(sign | magnitude);
}

inline void store_half(void* to, F32 value) {
  const u32 sign = bit_cast<u32>(value) >> 16 & 0x8000, bits = bit_cast<u32>(value) & 0x7FFFFFFF;
  const f32 magnitude = bit_cast<f32>(bits);
  u32 half;
  if (!(magnitude < 0x1p16f)) {
    half = value != value ? 0x7E00 : 0x7C00;
  } else if (magnitude < 0x1p-14f) {
    // The last bit of 0.5 is worth the smallest subnormal half, so the sum does the rounding.
    half = bit_cast<u32>(magnitude + 0.5f) - bit_cast<u32>(0.5f);
  } else {
    half = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  }
  store(to, static_cast<u16>(sign | half));
}

TRANSOM_INLINE S16 load_u8_as_s16(const void* from) { return read<u8>(from); }

TRANSOM_INLINE U8 look_up_256(const Byte* table, U8 index) { return table[index]; }

TRANSOM_INLINE S32 running_sums(S32 a) { return a; }
TRANSOM_INLINE S32 splat_last(S32 a) { return a; }

constexpr bool kCanStream = false;

template <class V>
TRANSOM_INLINE void stream(void* to, V values) {
  store(to, values);
}
TRANSOM_INLINE void end_streaming() {}

}  // namespace transom::TRANSOM_ISA
