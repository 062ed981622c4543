// Adding up neighbouring bytes, which is much quicker than widening each.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// The sum of the eight unsigned bytes in each lane.
TRANSOM_INLINE Vec<s64> sum_bytes(Vec<s64> octets) {
#if defined(TRANSOM_SCALAR_LANES)
  const u64 pairs = (octets & 0x00FF00FF00FF00FF) + (octets >> 8 & 0x00FF00FF00FF00FF);
  return pairs * 0x0001000100010001 >> 48;
#elif defined(__AVX2__)
  return Vec<s64>(_mm256_sad_epu8(raw(octets), _mm256_setzero_si256()));
#else
  return Vec<s64>(vpaddlq_u32(vpaddlq_u16(vpaddlq_u8(U8(octets)))));
#endif
}

}  // namespace transom::TRANSOM_ISA
