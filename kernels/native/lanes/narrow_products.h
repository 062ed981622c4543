// Products of 16-bit lanes that need more than 16 bits on the way.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// (a * b) >> 15, for a and b that are not negative.
TRANSOM_INLINE S16 multiply_q15_down(S16 a, s16 b) {
#if defined(TRANSOM_SCALAR_LANES)
  return a * b >> 15;
#elif defined(__AVX2__)
  return S16(_mm256_mulhi_epu16(raw(a), _mm256_set1_epi16(2 * b)));
#else
  return vqdmulhq_n_s16(a, b);
#endif
}

// Adds every product to one of the sums, and at most two to each.
TRANSOM_INLINE S32 add_products(S32 sums, S16 a, S16 b) {
#if defined(TRANSOM_SCALAR_LANES)
  return sums + a * b;
#elif defined(__AVX2__)
  return sums + S32(_mm256_madd_epi16(raw(a), raw(b)));
#else
  return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(a), vget_low_s16(b)), a, b);
#endif
}

struct FourWeights {
  s16 of[4];
};

// The weighted sum, shifted right with ties going up. The result must fit.
template <int Bits>
TRANSOM_INLINE S16 blend_four(S16 a, S16 b, S16 c, S16 d, FourWeights weights) {
#if defined(TRANSOM_SCALAR_LANES)
  const auto& w = weights.of;
  return (a * w[0] + b * w[1] + c * w[2] + d * w[3] + (1 << (Bits - 1))) >> Bits;
#elif defined(__AVX2__)
  const S16 first = S16(splat(read<s32>(weights.of))), last = S16(splat(read<s32>(weights.of + 2)));
  const auto half = [&](U8 ab, U8 cd) {
    return add_products(add_products(splat(1 << (Bits - 1)), S16(ab), first), S16(cd), last) >>
           Bits;
  };
  return S16(pack_to_16<s16>(half(zip_low<2>(U8(a), U8(b)), zip_low<2>(U8(c), U8(d))),
                             half(zip_high<2>(U8(a), U8(b)), zip_high<2>(U8(c), U8(d)))));
#else
  const int16x4_t w = bit_cast<int16x4_t>(weights);
  S32 low = vmull_lane_s16(vget_low_s16(a), w, 0), high = vmull_high_lane_s16(a, w, 0);
  low = vmlal_lane_s16(low, vget_low_s16(b), w, 1), high = vmlal_high_lane_s16(high, b, w, 1);
  low = vmlal_lane_s16(low, vget_low_s16(c), w, 2), high = vmlal_high_lane_s16(high, c, w, 2);
  low = vmlal_lane_s16(low, vget_low_s16(d), w, 3), high = vmlal_high_lane_s16(high, d, w, 3);
  return vrshrn_high_n_s32(vrshrn_n_s32(low, Bits), high, Bits);
#endif
}

}  // namespace transom::TRANSOM_ISA
