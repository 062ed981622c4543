// Elements that lie side by side within each 32-bit lane, as they do in memory.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

template <class T>
constexpr int kPerWord = 4 / sizeof(T);

// The integer at a place in each lane.
template <class T>
TRANSOM_INLINE S32 integer_in(S32 words, int place) {
  constexpr int kBits = 8 * sizeof(T);
  if constexpr (std::is_signed_v<T>) return words << (32 - kBits * (place + 1)) >> (32 - kBits);
#if !defined(TRANSOM_SCALAR_LANES)
  if constexpr (sizeof(T) == 1) {
    const U32 firsts = lane_numbers<u32>() % 4 * 4;
    return S32(shuffle(U8(words), U8(firsts + (0x80808000 + place))));
  }
#endif
  return S32(U32(words) >> (kBits * place) & ~0u >> (32 - kBits));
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
  U32 words{};
  unroll<kPerWord<T>>([&](int place) { words |= U32(element(place)) << (8 * sizeof(T) * place); });
  return S32(words);
}

}  // namespace transom::TRANSOM_ISA
