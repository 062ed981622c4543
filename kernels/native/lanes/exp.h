// The exponential function, for the kernels whose promise is bounded.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// exp(x) for x <= 0, to a relative 2^-22. Below 2^-126 it gives 0, and NaN stays NaN.
TRANSOM_INLINE F32 exp_of_negative(F32 x) {
  // x = n * ln 2 + r. Adding 1.5 * 2^23 rounds n, and leaves n + 127 in the low bits.
  const F32 rounder = splat(0x1.8p23f + 127);
  const F32 biased = fma(x, splat(0x1.715476p0f), rounder), n = biased - rounder;
  const F32 r = fma(n, splat(0x1.05c61p-29f), fma(n, splat(-0x1.62e43p-1f), x));

  // The polynomial with the least relative error for |r| <= ln 2 / 2, among those that give 1 at 0.
  constexpr f32 kTerms[] = {0x1.0fa7ecp-7f, 0x1.573abp-5f,  0x1.555a6cp-3f,
                            0x1.fffdc4p-2f, 0x1.fffff6p-1f, 1};
  F32 series = splat(kTerms[0]);
  unroll<5>([&](int term) { series = fma(series, r, splat(kTerms[term + 1])); });

  const F32 power_of_two = bit_cast<F32>(bit_cast<U32>(biased) << 23);
  return x < -87.3365f ? F32{} : series * power_of_two;
}

}  // namespace transom::TRANSOM_ISA
