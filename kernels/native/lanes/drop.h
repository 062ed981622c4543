// Moving a vector's lanes down by a number that is known only at run time.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// Drops the first `count` lanes, which are not all, and fills up from `filler`.
template <class T>
TRANSOM_INLINE Vec<T> drop_lanes(Vec<T> values, [[maybe_unused]] Index count,
                                 [[maybe_unused]] Vec<T> filler) {
#if defined(TRANSOM_SCALAR_LANES)
  return values;
#elif defined(TRANSOM_WIDE_LANES)
  const S32 from = lane_numbers<s32>() + static_cast<s32>(count * kSize<T> / kSize<s32>);
  return Vec<T>(_mm512_permutex2var_ps(F32(values), __m512i(from), F32(filler)));
#elif defined(__AVX2__)
  const S32 from = lane_numbers<s32>() + static_cast<s32>(count * kSize<T> / kSize<s32>);
  const F32 moved = _mm256_permutevar8x32_ps(F32(values), raw(from));
  return Vec<T>(from < static_cast<s32>(kLanes) ? moved : F32(filler));
#else
  const U8 from = lane_numbers<u8>() + static_cast<u8>(count * kSize<T>);
  return Vec<T>(vqtbx1q_u8(U8(filler), U8(values), from));
#endif
}

}  // namespace transom::TRANSOM_ISA
