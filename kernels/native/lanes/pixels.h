// Pixels of up to four 8-bit channels, as one vector for each channel.
//
// `Bytes` holds `kPixels` bytes as words of four, so that even one scalar lane has both pixels of
// a pair that share their chroma. Each ISA adds these:
//
//   load_pixels<C>(from), store_pixels<C>(to, channels)   from and to interleaved channels
//   store_pixels<C>(to, channels, true)                   may `stream`, for C above 1
//   subtract_bytes(Bytes, u8)                             saturating
//   narrow(Quarters)                                      the inverse of `widen`, for values with
//                                                         20 bits of fraction. It floors and clamps
//   weigh_pixels<C>(from, weights)                        a sum of the first three channels, by
//                                                         weights that add up to 2^15, rounded
//   look_up_bytes(table, Bytes)                           one of 256 bytes for each
#pragma once

#include <utility>

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

using Bytes = Vec<u32>;
constexpr Index kPixels = sizeof(Bytes);
constexpr int kFractionBits = 20;

template <int C>
struct Channels {
  Bytes of[C];
};

// Quarter q has byte q of every word.
struct Quarters {
  S32 of[4];
};

struct Weights {
  u16 of[3];
};

template <class Compute>
TRANSOM_INLINE Quarters each_quarter(const Compute& compute) {
  return {{compute(0), compute(1), compute(2), compute(3)}};
}

#if defined(TRANSOM_SCALAR_LANES)

template <int C>
TRANSOM_INLINE Channels<C> load_pixels(const Byte* from) {
  Channels<C> channels{};
  unroll<4 * C>([&](int at) { channels.of[at % C] |= u32{from[at]} << 8 * (at / C); });
  return channels;
}

template <int C>
TRANSOM_INLINE void store_pixels(Byte* to, const Channels<C>& channels,
                                 [[maybe_unused]] bool streams = false) {
  unroll<4 * C>([&](int at) { to[at] = static_cast<u8>(channels.of[at % C] >> 8 * (at / C)); });
}

TRANSOM_INLINE Quarters widen(Bytes bytes) {
  return each_quarter([&](int q) { return static_cast<s32>(bytes >> 8 * q & 255); });
}

template <class Compute>
TRANSOM_INLINE Bytes each_byte(const Quarters& values, const Compute& compute) {
  Bytes bytes = 0;
  unroll<4>([&](int q) { bytes |= static_cast<u32>(compute(values.of[q])) << 8 * q; });
  return bytes;
}

TRANSOM_INLINE Bytes subtract_bytes(Bytes bytes, u8 amount) {
  return each_byte(widen(bytes), [&](s32 value) { return max(value - amount, 0); });
}

TRANSOM_INLINE Bytes narrow(const Quarters& values) {
  return each_byte(values, [](s32 value) { return clamp(value >> kFractionBits, 0, 255); });
}

template <int C>
TRANSOM_INLINE Bytes weigh_pixels(const Byte* from, Weights weights) {
  Quarters sums{};
  unroll<12>([&](int at) { sums.of[at / 3] += from[at / 3 * C + at % 3] * weights.of[at % 3]; });
  return each_byte(sums, [](s32 sum) { return (sum + (1 << 14)) >> 15; });
}

TRANSOM_INLINE Bytes look_up_bytes(const Byte* table, Bytes indices) {
  return each_byte(widen(indices), [&](s32 index) { return table[index]; });
}

#else

#if defined(TRANSOM_WIDE_LANES)
#define TRANSOM_X86(name, ...) _mm512_##name(__VA_ARGS__)
using Raw = __m512i;

TRANSOM_INLINE U8 shuffle(U8 a, U8 indices) {
  return U8(_mm512_shuffle_epi8(Raw(a), Raw(indices)));
}

TRANSOM_INLINE Bytes permute(Bytes words, Bytes indices) {
  return Bytes(_mm512_maskz_permutexvar_epi32(kAll, Raw(indices), Raw(words)));
}
#elif defined(__AVX2__)
#define TRANSOM_X86(name, ...) _mm256_##name(__VA_ARGS__)
using Raw = __m256i;

TRANSOM_INLINE Bytes permute(Bytes words, Bytes indices) {
  return Bytes(_mm256_permutevar8x32_epi32(Raw(words), Raw(indices)));
}
#endif

// The vector that has `byte(position)` at each position of every group of 16.
template <class Compute>
consteval U8 in_each_group(const Compute& byte) {
  return [&]<int... At>(std::integer_sequence<int, At...>) {
    return U8{static_cast<u8>(byte(At % 16))...};
  }(std::make_integer_sequence<int, kPixels>());
}

TRANSOM_INLINE Quarters widen(Bytes bytes) {
  constexpr U8 kSecond = in_each_group([](int at) { return at % 4 ? 128 : at + 1; });
  constexpr U8 kThird = in_each_group([](int at) { return at % 4 ? 128 : at + 2; });
  return {{S32(bytes & 255), S32(shuffle(U8(bytes), kSecond)), S32(shuffle(U8(bytes), kThird)),
           S32(bytes >> 24)}};
}

#if defined(__AVX2__)

// x86 shuffles within groups of 16 bytes, so each group takes 16 pixels of its own: vector i gets
// the groups i, i + C, i + 2C and so on.
#if defined(TRANSOM_WIDE_LANES)

// The vector whose group g is group `source(g)` of them all.
template <int C, class Source>
TRANSOM_INLINE U8 regroup(const U8 (&vectors)[C], const Source& source) {
  const auto at = [&](int half) { return 2 * source(half / 2) + half % 2; };
  const Raw halves{at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
  Raw result = _mm512_permutex2var_epi64(Raw(vectors[0]), halves, Raw(vectors[1]));
  unroll<C - 2>([&](int i) {
    __mmask8 taken = 0;
    unroll<8>([&](int half) { taken |= (at(half) / 8 == i + 2) << half; });
    if (taken) result = _mm512_mask_permutexvar_epi64(result, taken, halves, Raw(vectors[i + 2]));
  });
  return U8(result);
}

template <int C>
TRANSOM_INLINE void load_spread(const Byte* from, U8 (&vectors)[C]) {
  U8 dense[C];
  unroll<C>([&](int i) { dense[i] = load<u8>(from + i * kPixels); });
  unroll<C>([&](int i) { vectors[i] = regroup(dense, [&](int g) { return i + g * C; }); });
}

template <int C>
TRANSOM_INLINE U8 unspread(const U8 (&vectors)[C], int i) {
  return regroup(vectors, [&](int g) { return (4 * i + g) % C * 4 + (4 * i + g) / C; });
}

// Exchanges the first and last of three channels. Each byte is read from two before or after its
// place, and a masked load touches only the bytes that it takes.
TRANSOM_INLINE void reverse_thirds(const Byte* from, Byte* to, bool streams) {
  constexpr __mmask64 kEveryThird[] = {0x9249249249249249, 0x2492492492492492, 0x4924924924924924};
  unroll<3>([&](int i) {
    const Byte* const own = from + i * kPixels;
    Raw bytes = _mm512_mask_loadu_epi8(read<Raw>(own), kEveryThird[(3 - i) % 3], own + 2);
    bytes = _mm512_mask_loadu_epi8(bytes, kEveryThird[(5 - i) % 3], own - 2);
    streams ? stream(to + i * kPixels, bytes) : store(to + i * kPixels, bytes);
  });
}

// Two rounds of 64 words hold the table, and an index's lowest bit picks a byte of its word.
TRANSOM_INLINE Bytes look_up_bytes(const Byte* table, Bytes indices) {
  const auto quarter = [&](int number) { return read<Raw>(table + number * kPixels); };
  const auto words = [&](Vec<u16> at) {
    const Raw lower = _mm512_permutex2var_epi16(quarter(0), Raw(at), quarter(1));
    const Raw upper = _mm512_permutex2var_epi16(quarter(2), Raw(at), quarter(3));
    return U8(at & 64 ? Vec<u16>(upper) : Vec<u16>(lower));
  };
  constexpr U8 kWords = in_each_group([](int at) { return at & ~1; });
  const U8 picks = kWords | (U8(indices) & 1);
  const U8 even = words(Vec<u16>(indices) >> 1), odd = words(Vec<u16>(indices) >> 9);
  return Bytes(_mm512_mask_shuffle_epi8(Raw(shuffle(even, picks)), 0xAAAAAAAAAAAAAAAA, Raw(odd),
                                        Raw(picks)));
}

#else

template <int C>
TRANSOM_INLINE void load_spread(const Byte* from, U8 (&vectors)[C]) {
  unroll<C>([&](int i) { vectors[i] = load_groups(from + 16 * i, 16 * C); });
}

template <int C>
TRANSOM_INLINE U8 unspread(const U8 (&vectors)[C], int i) {
  U8 dense[C];
  store_grouped(reinterpret_cast<Byte*>(dense), vectors);
  return dense[i];
}

#endif

template <int C>
TRANSOM_INLINE void store_spread(Byte* to, const U8 (&vectors)[C], bool streams) {
  U8 dense[C];
#pragma GCC unroll 4
  for (int i = 0; i < C; ++i) dense[i] = unspread(vectors, i);
  if (streams) return unroll<C>([&](int i) { stream(to + i * kPixels, dense[i]); });
  unroll<C>([&](int i) { store(to + i * kPixels, dense[i]); });
}

// As 16 is 1 modulo 3, a channel's bytes lie at different positions in each of three groups. So
// two blends collect them, and one shuffle orders them. This takes position p from `of[p % 3]`.
TRANSOM_INLINE U8 blend_thirds(U8 a, U8 b, U8 c) {
  constexpr U8 kSecond = in_each_group([](int at) { return -(at % 3 == 1); });
  constexpr U8 kThird = in_each_group([](int at) { return -(at % 3 == 2); });
  const U8 both = a ^ ((a ^ b) & kSecond);
  return both ^ ((both ^ c) & kThird);
}

template <int Channel>
constexpr U8 kFromThirds = in_each_group([](int pixel) { return (3 * pixel + Channel) % 16; });
// 11 is the inverse of 3 modulo 16.
template <int Channel>
constexpr U8 kToThirds = in_each_group([](int at) { return 11 * (at + 16 - Channel) % 16; });

template <int C>
TRANSOM_INLINE Channels<C> load_pixels(const Byte* from) {
  if constexpr (C == 1) {
    return {load<u32>(from)};
  } else {
    U8 v[C], next[C];
    load_spread(from, v);
    if constexpr (C == 3) {
      return {Bytes(shuffle(blend_thirds(v[0], v[2], v[1]), kFromThirds<0>)),
              Bytes(shuffle(blend_thirds(v[1], v[0], v[2]), kFromThirds<1>)),
              Bytes(shuffle(blend_thirds(v[2], v[1], v[0]), kFromThirds<2>))};
    }
    // Each round parts the even bytes from the odd.
    unroll<C / 2>([&](int) {
      unroll<C / 2>([&](int i) {
        const Vec<u16> a = Vec<u16>(v[2 * i]), b = Vec<u16>(v[2 * i + 1]);
        next[i] = U8(TRANSOM_X86(packus_epi16, Raw(a & 255), Raw(b & 255)));
        next[i + C / 2] = U8(TRANSOM_X86(packus_epi16, Raw(a >> 8), Raw(b >> 8)));
      });
      unroll<C>([&](int i) { v[i] = next[i]; });
    });
    Channels<C> channels;
    unroll<C>([&](int i) { channels.of[i] = Bytes(v[i]); });
    return channels;
  }
}

template <int C>
TRANSOM_INLINE void store_pixels(Byte* to, const Channels<C>& channels,
                                 [[maybe_unused]] bool streams = false) {
  U8 v[C];
  unroll<C>([&](int i) { v[i] = U8(channels.of[i]); });
  if constexpr (C == 1) {
    store(to, v[0]);
  } else if constexpr (C == 3) {
    const U8 a = shuffle(v[0], kToThirds<0>), b = shuffle(v[1], kToThirds<1>);
    const U8 c = shuffle(v[2], kToThirds<2>);
    store_spread(to, {blend_thirds(a, b, c), blend_thirds(b, c, a), blend_thirds(c, a, b)},
                 streams);
  } else {
    U8 next[C];
    unroll<C / 2>([&](int) {
      unroll<C / 2>([&](int i) {
        next[2 * i] = U8(TRANSOM_X86(unpacklo_epi8, Raw(v[i]), Raw(v[i + C / 2])));
        next[2 * i + 1] = U8(TRANSOM_X86(unpackhi_epi8, Raw(v[i]), Raw(v[i + C / 2])));
      });
      unroll<C>([&](int i) { v[i] = next[i]; });
    });
    store_spread(to, v, streams);
  }
}

TRANSOM_INLINE Bytes subtract_bytes(Bytes bytes, u8 amount) {
  return Bytes(TRANSOM_X86(subs_epu8, Raw(bytes), Raw(splat(amount))));
}

TRANSOM_INLINE Bytes narrow(const Quarters& values) {
  const auto alternate = [&](int q) {
    const Raw a = Raw(values.of[q]), b = Raw(values.of[q + 2]);
#if defined(TRANSOM_WIDE_LANES)
    constexpr U8 kUpper = in_each_group([](int at) { return at | 2; });
    const Raw upper_halves = _mm512_mask_shuffle_epi8(b, 0x3333333333333333, a, Raw(kUpper));
#else
    const Raw upper_halves = _mm256_blend_epi16(_mm256_srli_epi32(a, 16), b, 0xAA);
#endif
    return Raw(S16(upper_halves) >> (kFractionBits - 16));
  };
  constexpr U8 kZipped = in_each_group([](int at) { return at % 2 * 8 + at / 2; });
  return Bytes(shuffle(U8(TRANSOM_X86(packus_epi16, alternate(0), alternate(1))), kZipped));
}

// Pairs of channels are multiplied where they lie, which is cheaper than parting them.
template <int C>
TRANSOM_INLINE Bytes weigh_pixels(const Byte* from, Weights weights) {
  constexpr U8 kFirstTwo =
      in_each_group([](int at) { return at % 2 ? 128 : at / 4 * C + at % 4 / 2; });
  constexpr U8 kThird = in_each_group([](int at) { return at % 4 ? 128 : at / 4 * C + 2; });
  const Raw first_two = Raw(splat(weights.of[0] | weights.of[1] << 16));
  const Raw third = Raw(splat<s32>(weights.of[2]));
  const Bytes lanes = lane_numbers<u32>();
  const auto sums = [&](int i) {
    // Each group gets four pixels. The last vector is read early, so as not to pass the end.
    const int early = C == 3 && i == 3 ? kLanes / 4 : 0;
    Bytes words = load<u32>(from + i * kLanes * C - 4 * early);
    if constexpr (C == 3) words = permute(words, lanes - lanes / 4 + early);
    const S32 sum = S32(TRANSOM_X86(madd_epi16, Raw(shuffle(U8(words), kFirstTwo)), first_two)) +
                    S32(TRANSOM_X86(madd_epi16, Raw(shuffle(U8(words), kThird)), third));
    return (sum + (1 << 14)) >> 15;
  };
  Bytes bytes;
  store_saturated<u8>(&bytes, sums(0), sums(1), sums(2), sums(3));
  return bytes;
}

#undef TRANSOM_X86

#else

template <int C>
TRANSOM_INLINE Channels<C> load_pixels(const Byte* from) {
  if constexpr (C == 1) return {load<u32>(from)};
  if constexpr (C == 2) return bit_cast<Channels<2> >(vld2q_u8(from));
  if constexpr (C == 3) return bit_cast<Channels<3> >(vld3q_u8(from));
  if constexpr (C == 4) return bit_cast<Channels<4> >(vld4q_u8(from));
}

template <int C>
TRANSOM_INLINE void store_pixels(Byte* to, const Channels<C>& channels,
                                 [[maybe_unused]] bool streams = false) {
  const auto of = [&](int i) { return uint8x16_t(channels.of[i]); };
  if constexpr (C == 1) store(to, of(0));
  if constexpr (C == 2) vst2q_u8(to, (uint8x16x2_t{of(0), of(1)}));
  if constexpr (C == 3) vst3q_u8(to, (uint8x16x3_t{of(0), of(1), of(2)}));
  if constexpr (C == 4) vst4q_u8(to, (uint8x16x4_t{of(0), of(1), of(2), of(3)}));
}

TRANSOM_INLINE Bytes subtract_bytes(Bytes bytes, u8 amount) {
  return Bytes(subtract_sat(U8(bytes), splat(amount)));
}

TRANSOM_INLINE Bytes narrow(const Quarters& values) {
  const auto alternate = [&](int q) {
    const S16 upper_halves = vtrn2q_s16(S16(values.of[q]), S16(values.of[q + 2]));
    const uint8x8_t bytes = vqshrun_n_s16(upper_halves, kFractionBits - 16);
    return vcombine_u8(bytes, vcreate_u8(0));
  };
  return Bytes(vzip1q_u8(alternate(0), alternate(1)));
}

template <int C>
TRANSOM_INLINE Bytes weigh_pixels(const Byte* from, Weights weights) {
  const Channels<C> channels = load_pixels<C>(from);
  uint32x4_t sums[4] = {};
  unroll<3>([&](int c) {
    const uint8x16_t bytes = uint8x16_t(channels.of[c]);
    const uint16x8_t halves[] = {vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes)};
    unroll<2>([&](int i) {
      sums[2 * i] = vmlal_n_u16(sums[2 * i], vget_low_u16(halves[i]), weights.of[c]);
      sums[2 * i + 1] = vmlal_high_n_u16(sums[2 * i + 1], halves[i], weights.of[c]);
    });
  });
  const auto words = [&](int i) {
    return U8(vrshrn_high_n_u32(vrshrn_n_u32(sums[i], 15), sums[i + 1], 15));
  };
  return Bytes(vuzp1q_u8(words(0), words(2)));
}

#endif

#if !defined(TRANSOM_WIDE_LANES)
TRANSOM_INLINE Bytes look_up_bytes(const Byte* table, Bytes indices) {
  return Bytes(look_up_256(table, U8(indices)));
}
#endif

#endif

}  // namespace transom::TRANSOM_ISA
