// Between masks of bytes, and words that have a bit for each.
#pragma once

#include "lanes/pack.h"

namespace transom::TRANSOM_ISA {

// Each byte is 0 or 255. The first gives the lowest bit.
TRANSOM_INLINE u64 to_bits(const Pack<u8, 64>& masks) {
#if defined(TRANSOM_SCALAR_LANES)
  u64 bits = 0;
  for (int at = 0; at < 64; ++at) bits |= u64{masks.of[at] & 1u} << at;
  return bits;
#elif defined(__AVX2__)
  const auto half = [&](int i) { return u64{u32(_mm256_movemask_epi8(raw(masks.of[i])))}; };
  return half(0) | half(1) << 32;
#else
  const auto quarter = [&](int i) { return masks.of[i] & U8(splat<u64>(0x8040201008040201)); };
  const U8 sums = vpaddq_u8(vpaddq_u8(quarter(0), quarter(1)), vpaddq_u8(quarter(2), quarter(3)));
  return Vec<u64>(vpaddq_u8(sums, sums))[0];
#endif
}

// A byte of 0 or 255 for each of the lowest bits.
TRANSOM_INLINE U8 to_mask(u32 bits) {
#if defined(TRANSOM_SCALAR_LANES)
  return bits & 1 ? 255 : 0;
#else
  const U8 own = U8(splat<u64>(0x8040201008040201));
  return U8((shuffle(U8(splat(bits)), lane_numbers<u8>() >> 3) & own) == own);
#endif
}

}  // namespace transom::TRANSOM_ISA
