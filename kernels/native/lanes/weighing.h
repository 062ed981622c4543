// What weighted sums of narrow integers need, on 512-bit lanes too.
//
//   add_pair<In>(block, a, b, weights)  adds `a * weights[0] + b * weights[1]` to totals of twice
//                                       the width. For bytes the weights are s8, within +-64
//   put_in_order(block)                 undoes the order in which add_pair keeps the totals
//   multiply_high(a, b)                 the upper half of an unsigned product
//   load_wide<From, To>(from)           a vector of To, from narrower integers
//   store_halved<To>(to, a, b)          two signed vectors, clamped to a type of half the width
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// Enough totals to hide an addition's latency, and the cost of finding each row and weight.
constexpr int kBlockVectors = kLanes == 1 ? 4 : 8;

template <class T>
struct Block {
  static constexpr Index kElements = kBlockVectors * kLanesOf<T>;
  Vec<T> of[kBlockVectors];
};

#if defined(TRANSOM_SCALAR_LANES)

template <class In, class Total>
TRANSOM_INLINE void add_pair(Block<Total>& block, const Byte* a, const Byte* b,
                             const std::make_signed_t<In>* weights) {
  unroll<kBlockVectors>([&](int i) {
    block.of[i] += read<In>(a + i * kSize<In>) * weights[0];
    block.of[i] += read<In>(b + i * kSize<In>) * weights[1];
  });
}

template <class Total>
TRANSOM_INLINE void put_in_order(Block<Total>&) {}

TRANSOM_INLINE u16 multiply_high(u16 a, u16 b) { return u32{a} * b >> 16; }
TRANSOM_INLINE u32 multiply_high(u32 a, u32 b) { return u64{a} * b >> 32; }

template <class From, class To>
TRANSOM_INLINE To load_wide(const Byte* from) {
  return read<From>(from);
}

template <class To, class V>
TRANSOM_INLINE void store_halved(Byte* to, V a, V b) {
  store(to, saturate<To>(a));
  store(to + kSize<To>, saturate<To>(b));
}

#elif defined(__AVX2__)

#if defined(TRANSOM_WIDE_LANES)
#define TRANSOM_X86(name) _mm512_##name
#define TRANSOM_X86_UNMASKED(name, ...) _mm512_maskz_##name(-1, __VA_ARGS__)
#else
#define TRANSOM_X86(name) _mm256_##name
#define TRANSOM_X86_UNMASKED(name, ...) _mm256_##name(__VA_ARGS__)
#endif
using Raw = Vec<long long>;

template <class In, class Total>
TRANSOM_INLINE void add_pair(Block<Total>& block, const Byte* a, const Byte* b,
                             const std::make_signed_t<In>* weights) {
  const Raw pair = Raw(splat(read<Total>(weights)));
  unroll<kBlockVectors / 2>([&](int i) {
    Raw x = read<Raw>(a + i * kSize<Raw>), y = read<Raw>(b + i * kSize<Raw>);
    asm("" : "+v"(x), "+v"(y));  // or GCC loads each twice, and loads are what this waits for
    Vec<Total>&low = block.of[2 * i], &high = block.of[2 * i + 1];
    if constexpr (sizeof(In) == 1) {
      low += Vec<Total>(TRANSOM_X86(maddubs_epi16)(TRANSOM_X86(unpacklo_epi8)(x, y), pair));
      high += Vec<Total>(TRANSOM_X86(maddubs_epi16)(TRANSOM_X86(unpackhi_epi8)(x, y), pair));
    } else {
      low += Vec<Total>(TRANSOM_X86(madd_epi16)(TRANSOM_X86(unpacklo_epi16)(x, y), pair));
      high += Vec<Total>(TRANSOM_X86(madd_epi16)(TRANSOM_X86(unpackhi_epi16)(x, y), pair));
    }
  });
}

// Unpacking works within groups of 16 bytes, so two vectors hold alternate groups.
template <class Total>
TRANSOM_INLINE void put_in_order(Block<Total>& block) {
  unroll<kBlockVectors / 2>([&](int i) {
    const Raw low = Raw(block.of[2 * i]), high = Raw(block.of[2 * i + 1]);
#if defined(TRANSOM_WIDE_LANES)
    const Raw first = __builtin_shufflevector(low, high, 0, 1, 8, 9, 2, 3, 10, 11);
    const Raw second = __builtin_shufflevector(low, high, 4, 5, 12, 13, 6, 7, 14, 15);
#else
    const Raw first = __builtin_shufflevector(low, high, 0, 1, 4, 5);
    const Raw second = __builtin_shufflevector(low, high, 2, 3, 6, 7);
#endif
    block.of[2 * i] = Vec<Total>(first);
    block.of[2 * i + 1] = Vec<Total>(second);
  });
}

TRANSOM_INLINE Vec<u16> multiply_high(Vec<u16> a, Vec<u16> b) {
  return Vec<u16>(TRANSOM_X86(mulhi_epu16)(Raw(a), Raw(b)));
}

TRANSOM_INLINE Vec<u32> multiply_high(Vec<u32> a, Vec<u32> b) {
  using Long = Vec<u64>;
  const Long even = Long(TRANSOM_X86_UNMASKED(mul_epu32, Raw(a), Raw(b)));
  const Long odd = Long(TRANSOM_X86_UNMASKED(mul_epu32, Raw(Long(a) >> 32), Raw(Long(b) >> 32)));
  return Vec<u32>(even >> 32 | (odd & u64{UINT32_MAX} << 32));
}

template <class From, class To>
TRANSOM_INLINE Vec<To> load_wide(const Byte* from) {
  if constexpr (sizeof(To) == 4 * sizeof(From)) {
    return Vec<To>(load_widened<From>(from));
  } else {
    typedef long long Half __attribute__((vector_size(sizeof(Raw) / 2)));
    const Half half = read<Half>(from);
    if constexpr (sizeof(From) == 1) return Vec<To>(TRANSOM_X86(cvtepu8_epi16)(half));
    return Vec<To>(std::is_signed_v<From> ? TRANSOM_X86_UNMASKED(cvtepi16_epi32, half)
                                          : TRANSOM_X86_UNMASKED(cvtepu16_epi32, half));
  }
}

template <class To, class V>
TRANSOM_INLINE void store_halved(Byte* to, V a, V b) {
  const Raw mixed = sizeof(To) == 1        ? TRANSOM_X86(packus_epi16)(Raw(a), Raw(b))
                    : std::is_signed_v<To> ? TRANSOM_X86(packs_epi32)(Raw(a), Raw(b))
                                           : TRANSOM_X86(packus_epi32)(Raw(a), Raw(b));
#if defined(TRANSOM_WIDE_LANES)
  store(to, __builtin_shufflevector(mixed, mixed, 0, 2, 4, 6, 1, 3, 5, 7));
#else
  store(to, order_quarters(mixed));
#endif
}

#undef TRANSOM_X86
#undef TRANSOM_X86_UNMASKED

#else

template <class In, class Total>
TRANSOM_INLINE void add_pair(Block<Total>& block, const Byte* a, const Byte* b,
                             const std::make_signed_t<In>* weights) {
  unroll<2>([&](int tap) {
    const Byte* const from = tap ? b : a;
    const auto each_pair = [&](const auto& add) {
      unroll<kBlockVectors / 2>(
          [&](int i) { add(block.of[2 * i], block.of[2 * i + 1], load<In>(from + 16 * i)); });
    };
    if constexpr (sizeof(In) == 2) {
      const S16 weight = vld1q_dup_s16(weights + tap);
      each_pair([&](U32& low, U32& high, S16 x) {
        low = U32(vmlal_s16(S32(low), vget_low_s16(x), vget_low_s16(weight)));
        high = U32(vmlal_high_s16(S32(high), x, weight));
      });
    } else if (weights[tap] > 0) {  // no instruction takes one unsigned and one signed factor
      const U8 weight = U8(vld1q_dup_s8(weights + tap));
      each_pair([&](U16& low, U16& high, U8 x) {
        low = vmlal_u8(low, vget_low_u8(x), vget_low_u8(weight));
        high = vmlal_high_u8(high, x, weight);
      });
    } else if (weights[tap] < 0) {
      const U8 weight = U8(-vld1q_dup_s8(weights + tap));
      each_pair([&](U16& low, U16& high, U8 x) {
        low = vmlsl_u8(low, vget_low_u8(x), vget_low_u8(weight));
        high = vmlsl_high_u8(high, x, weight);
      });
    }
  });
}

template <class Total>
TRANSOM_INLINE void put_in_order(Block<Total>&) {}

TRANSOM_INLINE U16 multiply_high(U16 a, U16 b) {
  return vuzp2q_u16(U16(vmull_u16(vget_low_u16(a), vget_low_u16(b))), U16(vmull_high_u16(a, b)));
}

TRANSOM_INLINE U32 multiply_high(U32 a, U32 b) {
  return vuzp2q_u32(U32(vmull_u32(vget_low_u32(a), vget_low_u32(b))), U32(vmull_high_u32(a, b)));
}

template <class From, class To>
TRANSOM_INLINE Vec<To> load_wide(const Byte* from) {
  if constexpr (sizeof(To) == 2) return Vec<To>(load_u8_as_s16(from));
  return Vec<To>(load_widened<From>(from));
}

template <class To, class V>
TRANSOM_INLINE void store_halved(Byte* to, V a, V b) {
  if constexpr (sizeof(To) == 1) {
    store(to, narrow_to_8<To>(a, b));
  } else {
    store(to, narrow_to_16<To>(a, b));
  }
}

#endif

}  // namespace transom::TRANSOM_ISA
