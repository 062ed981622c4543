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

#else

template <int... Lane>
TRANSOM_INLINE S32 gather_singles(const Byte* base, const s32* offsets,
                                  std::integer_sequence<int, Lane...>) {
  return S32{read<s32>(base + offsets[Lane])...};
}

// The pairs of the first two lanes in each group of 16 bytes.
template <int... Pair>
TRANSOM_INLINE F32 load_pairs(const Byte* base, const s32* offsets,
                              std::integer_sequence<int, Pair...>) {
  return F32(Vec<s64>{read<s64>(base + offsets[Pair / 2 * 4 + Pair % 2])...});
}

template <int Word, int... Lane>
TRANSOM_INLINE S32 unzip(F32 a, F32 b, std::integer_sequence<int, Lane...>) {
  return S32(__builtin_shufflevector(
      a, b, (Lane / 4 * 4 + Lane % 2 * 2 + Word + (Lane & 2 ? kLanes : 0))...));
}

// Fills `words[0]` to `words[Count - 1]`, for a Count that `words_read` gives.
template <int Count>
TRANSOM_INLINE void gather_words(const Byte* base, const s32* offsets, S32* words) {
  constexpr std::make_integer_sequence<int, kLanes> kEach;
  if constexpr (Count == 1) {
    words[0] = gather_singles(base, offsets, kEach);
  } else if constexpr (Count == 2) {
    constexpr std::make_integer_sequence<int, kLanes / 2> kPairs;
    const F32 a = load_pairs(base, offsets, kPairs), b = load_pairs(base, offsets + 2, kPairs);
    words[0] = unzip<0>(a, b, kEach), words[1] = unzip<1>(a, b, kEach);
  } else {
    U8 own[4];
    unroll<4>([&](int i) {
      own[i] = load_groups(base + offsets[i], Index{offsets[kLanes - 4 + i]} - offsets[i]);
    });
    const U8 a = zip_low<4>(own[0], own[1]), b = zip_low<4>(own[2], own[3]),
             c = zip_high<4>(own[0], own[1]), d = zip_high<4>(own[2], own[3]);
    words[0] = S32(zip_low<8>(a, b)), words[1] = S32(zip_high<8>(a, b));
    words[2] = S32(zip_low<8>(c, d)), words[3] = S32(zip_high<8>(c, d));
    if constexpr (Count > 4) gather_words<Count - 4>(base + 16, offsets, words + 4);
  }
}

#endif

}  // namespace transom::TRANSOM_ISA
