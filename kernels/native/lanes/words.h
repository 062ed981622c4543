// Elements that lie side by side within each 32-bit lane, as they do in memory.
#pragma once

#include <utility>

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

template <class T>
constexpr int kPerWord = 4 / sizeof(T);

#if !defined(TRANSOM_SCALAR_LANES)
// `shuffle`, on lanes of any width.
TRANSOM_INLINE S32 pick_bytes(S32 words, U8 indices) {
#if defined(TRANSOM_WIDE_LANES)
  return S32(_mm512_shuffle_epi8(__m512i(words), __m512i(indices)));
#else
  return S32(shuffle(U8(words), indices));
#endif
}
#endif

// The integer at a place in each lane.
template <class T>
TRANSOM_INLINE S32 integer_in(S32 words, int place) {
  constexpr int kBits = 8 * sizeof(T);
  if constexpr (std::is_signed_v<T>) return words << (32 - kBits * (place + 1)) >> (32 - kBits);
#if !defined(TRANSOM_SCALAR_LANES)
  if constexpr (sizeof(T) == 1) {
    return pick_bytes(words, U8(lane_numbers<u32>() % 4 * 4 + (0x80808000 + place)));
  }
#endif
  return S32(Vec<u32>(words) >> (kBits * place) & ~0u >> (32 - kBits));
}

template <class T>
TRANSOM_INLINE F32 float_in(S32 words, int place) {
  if constexpr (std::is_same_v<T, f32>) {
    return bit_cast<F32>(words);
  } else {
    return to_float(integer_in<T>(words, place));
  }
}

// Words of the elements that `element(place)` gives, each of which fits in the bits of a T.
template <class T, class Element>
TRANSOM_INLINE S32 words_of(const Element& element) {
  Vec<u32> words{};
  unroll<kPerWord<T>>(
      [&](int place) { words |= Vec<u32>(element(place)) << (8 * sizeof(T) * place); });
  return S32(words);
}

// Stores the first `Bytes` of each lane, one after another. Three of them spill into 4 * kLanes.
template <Index Bytes>
TRANSOM_INLINE void store_first_bytes(Byte* to, S32 words) {
#if defined(TRANSOM_SCALAR_LANES)
  __builtin_memcpy(to, &words, Bytes);
#else
  if constexpr (Bytes < 4) {
    const U8 places = lane_numbers<u8>() % 16;
    words = pick_bytes(words, U8(places / u8{Bytes} * 4 + places % u8{Bytes}));
    words = [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
      return __builtin_shufflevector(words, words, (Lane / Bytes * 4 + Lane % Bytes) % kLanes...);
    }(std::make_integer_sequence<int, kLanes>());
  }
  __builtin_memcpy(to, &words, (Bytes == 3 ? 4 : Bytes) * kLanes);
#endif
}

}  // namespace transom::TRANSOM_ISA
