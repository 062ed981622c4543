// Reading a few 32-bit words from a place of each lane's own.
#pragma once

#include <utility>

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// How many words `gather_words` reads to get so many.
consteval int words_read(int count) { return count % 4 == 3 ? count + 1 : count; }

#if defined(TRANSOM_SCALAR_LANES)

template <int Count>
TRANSOM_INLINE void gather_words(const Byte* base, const s32* offsets, S32* words) {
  unroll<Count>([&](int word) { words[word] = read<s32>(base + *offsets + 4 * word); });
}

TRANSOM_INLINE void store_fours(Byte* to, Index /*step*/, const S32 (&words)[4]) {
  __builtin_memcpy(to, words, sizeof words);
}

#else

// Each group of 16 bytes is filled with the `Words` words of its first 4 / Words lanes.
template <int Words>
TRANSOM_INLINE F32 load_lanes(const Byte* base, const s32* offsets) {
  typedef s32 Singles __attribute__((vector_size(16)));
  typedef s64 Pairs __attribute__((vector_size(16)));
  const auto group = [&](int number) {
    const auto at = [&](int lane) { return base + offsets[4 * number + lane]; };
    if constexpr (Words == 1) {
      return Singles{read<s32>(at(0)), read<s32>(at(1)), read<s32>(at(2)), read<s32>(at(3))};
    } else if constexpr (Words == 2) {
      return Singles(Pairs{read<s64>(at(0)), read<s64>(at(1))});
    } else {
      return read<Singles>(at(0));
    }
  };
#if defined(TRANSOM_WIDE_LANES)
  __m512i all = _mm512_castsi128_si512(__m128i(group(0)));
  all = _mm512_inserti32x4(all, __m128i(group(1)), 1);
  all = _mm512_inserti32x4(all, __m128i(group(2)), 2);
  return F32(_mm512_inserti32x4(all, __m128i(group(3)), 3));
#elif defined(__AVX2__)
  const __m256i low = _mm256_castsi128_si256(__m128i(group(0)));
  return F32(_mm256_inserti128_si256(low, __m128i(group(1)), 1));
#else
  return F32(group(0));
#endif
}

// Within each group of 16 bytes, the even or the odd words of a and then those of b.
template <int Odd, int... Lane>
TRANSOM_INLINE F32 unzip(F32 a, F32 b, std::integer_sequence<int, Lane...>) {
  return __builtin_shufflevector(a, b,
                                 (Lane / 4 * 4 + Lane % 2 * 2 + Odd + (Lane & 2 ? kLanes : 0))...);
}

// Fills `words[0]` to `words[Count - 1]`, for a Count that `words_read` gives.
template <int Count>
TRANSOM_INLINE void gather_words(const Byte* base, const s32* offsets, S32* words) {
  constexpr std::make_integer_sequence<int, kLanes> kEach;
  const auto split = [&](F32 a, F32 b, S32& even, S32& odd) {
    even = S32(unzip<0>(a, b, kEach)), odd = S32(unzip<1>(a, b, kEach));
  };
  if constexpr (Count == 1) {
    words[0] = S32(load_lanes<1>(base, offsets));
  } else if constexpr (Count == 2) {
    split(load_lanes<2>(base, offsets), load_lanes<2>(base, offsets + 2), words[0], words[1]);
  } else {
    S32 even[2], odd[2];
    unroll<2>([&](int half) {
      const s32* const own = offsets + 2 * half;
      split(load_lanes<4>(base, own), load_lanes<4>(base, own + 1), even[half], odd[half]);
    });
    split(F32(even[0]), F32(even[1]), words[0], words[2]);
    split(F32(odd[0]), F32(odd[1]), words[1], words[3]);
    if constexpr (Count > 4) gather_words<Count - 4>(base + 16, offsets, words + 4);
  }
}

// The reverse: each lane's four words, `step` apart and in order.
TRANSOM_INLINE void store_fours(Byte* to, Index step, const S32 (&words)[4]) {
  constexpr std::make_integer_sequence<int, kLanes> kEach;
  F32 own[4], next[4];
  unroll<4>([&](int i) { own[i] = F32(words[i]); });
  unroll<2>([&](int) {
    unroll<2>([&](int i) {
      next[i] = unzip<0>(own[2 * i], own[2 * i + 1], kEach);
      next[i + 2] = unzip<1>(own[2 * i], own[2 * i + 1], kEach);
    });
    unroll<4>([&](int i) { own[i] = next[i]; });
  });
  unroll<kLanes>([&](int lane) {
    __builtin_memcpy(to + lane * step,
                     reinterpret_cast<const Byte*>(&own[lane % 4]) + lane / 4 * 16, 16);
  });
}

#endif

}  // namespace transom::TRANSOM_ISA
