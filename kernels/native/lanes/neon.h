// The lane layer on AArch64's NEON. lanes.h describes the operations.
#pragma once

#include <arm_neon.h>

#include "lanes/bits.h"

namespace transom::TRANSOM_ISA {

constexpr char kLaneIsa[] = "neon";

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(16)));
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

TRANSOM_INLINE U8 add_sat(U8 a, U8 b) { return vqaddq_u8(a, b); }
TRANSOM_INLINE S16 add_sat(S16 a, S16 b) { return vqaddq_s16(a, b); }
TRANSOM_INLINE S8 add_sat(S8 a, S8 b) { return vqaddq_s8(a, b); }
TRANSOM_INLINE U16 add_sat(U16 a, U16 b) { return vqaddq_u16(a, b); }
TRANSOM_INLINE U32 add_sat(U32 a, U32 b) { return vqaddq_u32(a, b); }
TRANSOM_INLINE S32 add_sat(S32 a, S32 b) { return vqaddq_s32(a, b); }

TRANSOM_INLINE U8 subtract_sat(U8 a, U8 b) { return vqsubq_u8(a, b); }
TRANSOM_INLINE S16 subtract_sat(S16 a, S16 b) { return vqsubq_s16(a, b); }
TRANSOM_INLINE S8 subtract_sat(S8 a, S8 b) { return vqsubq_s8(a, b); }
TRANSOM_INLINE U16 subtract_sat(U16 a, U16 b) { return vqsubq_u16(a, b); }
TRANSOM_INLINE U32 subtract_sat(U32 a, U32 b) { return vqsubq_u32(a, b); }
TRANSOM_INLINE S32 subtract_sat(S32 a, S32 b) { return vqsubq_s32(a, b); }

TRANSOM_INLINE F32 min(F32 a, F32 b) { return vminq_f32(a, b); }
TRANSOM_INLINE F32 max(F32 a, F32 b) { return vmaxq_f32(a, b); }
TRANSOM_INLINE F32 fma(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }

TRANSOM_INLINE S32 multiply_q31(S32 a, S32 b) { return vqrdmulhq_s32(a, b); }
TRANSOM_INLINE S32 shift_left_sat(S32 a, S32 places) { return vqshlq_s32(a, places); }

TRANSOM_INLINE S32 shift_right_round(S32 a, S32 places) {
  // The instruction sends ties up, so a negative value that is to be shifted is lowered first.
  const S32 leftwards = -places;
  return vrshlq_s32(vqaddq_s32(a, (a & leftwards) >> 31), leftwards);
}

TRANSOM_INLINE F32 to_float(S32 a) { return vcvtq_f32_s32(a); }
TRANSOM_INLINE F32 floor(F32 a) { return vrndmq_f32(a); }
TRANSOM_INLINE F32 sqrt(F32 a) { return vsqrtq_f32(a); }
TRANSOM_INLINE F32 rint(F32 a) { return vrndnq_f32(a); }
TRANSOM_INLINE S32 round_to_int(F32 a) { return vcvtnq_s32_f32(a); }
TRANSOM_INLINE S32 truncate_to_int(F32 a) { return vcvtq_s32_f32(a); }
TRANSOM_INLINE S32 round_for_narrowing(F32 a) { return round_to_int(a); }

TRANSOM_INLINE S32 round_small(F32 a) { return round_to_int(a); }

template <class Mask>
TRANSOM_INLINE bool any(Mask mask) {
  return vmaxvq_u32(U32(mask)) != 0;
}

template <class T, class Mask>
TRANSOM_INLINE Index first_set(Mask mask) {
  const u64 nibbles = bit_cast<u64>(vshrn_n_u16(Vec<u16>(mask), 4));  // one for each byte
  return __builtin_ctzll(nibbles | u64{1} << 63) / (4 * sizeof(T));
}

template <class T>
TRANSOM_INLINE S32 load_widened(const void* from) {
  if constexpr (std::is_same_v<T, u8>) {
    const uint8x8_t bytes = vreinterpret_u8_u32(uint32x2_t{read<u32>(from)});
    return S32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
  } else if constexpr (std::is_same_v<T, s8>) {
    const int8x8_t bytes = vreinterpret_s8_u32(uint32x2_t{read<u32>(from)});
    return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
  } else if constexpr (std::is_same_v<T, u16>) {
    return S32(vmovl_u16(read<uint16x4_t>(from)));
  } else if constexpr (std::is_same_v<T, s16>) {
    return vmovl_s16(read<int16x4_t>(from));
  } else {
    return read<S32>(from);
  }
}

template <class T>
TRANSOM_INLINE S16 narrow_to_16(S32 a, S32 b) {
  if constexpr (std::is_same_v<T, u16>) return S16(vqmovun_high_s32(vqmovun_s32(a), b));
  return vqmovn_high_s32(vqmovn_s32(a), b);
}

template <class T>
TRANSOM_INLINE U8 narrow_to_8(S16 a, S16 b) {
  if constexpr (std::is_signed_v<T>) return U8(vqmovn_high_s16(vqmovn_s16(a), b));
  return vqmovun_high_s16(vqmovun_s16(a), b);
}

template <class T>
TRANSOM_INLINE void store_saturated(void* to, S32 a) {
  const S16 words = narrow_to_16<T>(a, a);
  if constexpr (sizeof(T) == 2) {
    store(to, vget_low_s16(words));
  } else {
    store(to, U32(narrow_to_8<T>(words, words))[0]);
  }
}

template <class T>
TRANSOM_INLINE void store_saturated(void* to, S32 a, S32 b, S32 c, S32 d) {
  const S16 first = narrow_to_16<T>(a, b), second = narrow_to_16<T>(c, d);
  if constexpr (sizeof(T) == 2) {
    store(to, first);
    store(static_cast<Byte*>(to) + sizeof first, second);
  } else {
    store(to, narrow_to_8<T>(first, second));
  }
}

TRANSOM_INLINE F32 load_half(const void* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(read<uint16x4_t>(from)));
}

TRANSOM_INLINE void store_half(void* to, F32 values) {
  store(to, vreinterpret_u16_f16(vcvt_f16_f32(values)));
}

TRANSOM_INLINE S16 load_u8_as_s16(const void* from) { return S16(vmovl_u8(read<uint8x8_t>(from))); }

template <class T>
TRANSOM_INLINE void store_saturated_bytes(void* to, S16 a, S16 b) {
  store(to, narrow_to_8<T>(a, b));
}

template <int Bytes>
TRANSOM_INLINE U8 shift_down(U8 a) {
  return vextq_u8(a, a, Bytes);
}

TRANSOM_INLINE U8 load_groups(const Byte* from, Index /*stride*/) { return read<U8>(from); }

TRANSOM_INLINE void store_groups(Byte* to, Index /*stride*/, U8 a) { store(to, a); }

template <int Count>
TRANSOM_INLINE void store_grouped(Byte* to, const U8 (&vectors)[Count]) {
#pragma GCC unroll 4
  for (int number = 0; number < Count; ++number) store(to + 16 * number, vectors[number]);
}

TRANSOM_INLINE U8 shuffle(U8 a, U8 indices) { return vqtbl1q_u8(a, indices); }

template <class T>
TRANSOM_INLINE S32 load_quarter(const Byte* from, int quarter) {
  const U8 bytes = read<U8>(from) ^ u8 { std::is_signed_v<T> ? 128 : 0 };
  return S32(shuffle(bytes, U8(U32{0, 1, 2, 3} + (0x80808000 + 4 * quarter))));
}

template <class T>
TRANSOM_INLINE void store_quarters(void* to, S32 a, S32 b, S32 c, S32 d) {
  store_saturated<T>(to, a, b, c, d);
}

template <int Size>
TRANSOM_INLINE U8 zip_low(U8 a, U8 b) {
  if constexpr (Size == 1) return vzip1q_u8(a, b);
  if constexpr (Size == 2) return U8(vzip1q_s16(S16(a), S16(b)));
  if constexpr (Size == 4) return U8(vzip1q_s32(S32(a), S32(b)));
  return U8(vzip1q_s64(Vec<s64>(a), Vec<s64>(b)));
}

template <int Size>
TRANSOM_INLINE U8 zip_high(U8 a, U8 b) {
  if constexpr (Size == 1) return vzip2q_u8(a, b);
  if constexpr (Size == 2) return U8(vzip2q_s16(S16(a), S16(b)));
  if constexpr (Size == 4) return U8(vzip2q_s32(S32(a), S32(b)));
  return U8(vzip2q_s64(Vec<s64>(a), Vec<s64>(b)));
}

TRANSOM_INLINE U8 look_up_256(const Byte* table, U8 indices) {
  U8 found = vqtbl4q_u8(vld1q_u8_x4(table), indices);
  found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64), indices ^ 64);
  found = vqtbx4q_u8(found, vld1q_u8_x4(table + 128), indices ^ 128);
  return vqtbx4q_u8(found, vld1q_u8_x4(table + 192), indices ^ 192);
}

TRANSOM_INLINE S32 running_sums(S32 a) {
  a += vextq_s32(S32{}, a, 3);
  return a + vextq_s32(S32{}, a, 2);
}

TRANSOM_INLINE S32 splat_last(S32 a) { return vdupq_laneq_s32(a, 3); }

// Arm cores notice a run of whole-line writes and stop allocating for it by themselves.
constexpr bool kCanStream = false;

template <class V>
TRANSOM_INLINE void stream(void* to, V values) {
  store(to, values);
}
TRANSOM_INLINE void end_streaming() {}

}  // namespace transom::TRANSOM_ISA
