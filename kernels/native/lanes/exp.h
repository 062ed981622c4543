// The exponential function, for the kernels whose promise is bounded.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// Each step of the polynomial waits for the last, so this many vectors go through it side by side.
constexpr int kExpVectors = 4;
constexpr Index kExpStep = kExpVectors * kLanes;

// Replaces each x <= 0 by exp(x), to a relative 2^-22. Below 2^-126 it may give 0, and NaN stays
// NaN.
TRANSOM_INLINE void exp_of_negative(F32 (&x)[kExpVectors]) {
  // The polynomial with the least relative error for |r| <= ln 2 / 2, among those that give 1 at 0.
  constexpr f32 kTerms[] = {0x1.0fa7ecp-7f, 0x1.573abp-5f,  0x1.555a6cp-3f,
                            0x1.fffdc4p-2f, 0x1.fffff6p-1f, 1};
  // x = n * ln 2 + r. Adding 1.5 * 2^23 rounds n, and leaves n + 127 in the low bits.
  const F32 rounder = splat(0x1.8p23f + 127);
  F32 r[kExpVectors], power_of_two[kExpVectors];
  unroll<kExpVectors>([&](int v) {
    // At -88, n + 127 is 0, which makes the power of two 0 as well.
    const F32 lowest = splat(-88.f), bounded = lowest > x[v] ? lowest : x[v];
    const F32 biased = fma(bounded, splat(0x1.715476p0f), rounder), n = biased - rounder;
    r[v] = fma(n, splat(0x1.05c61p-29f), fma(n, splat(-0x1.62e43p-1f), bounded));
    power_of_two[v] = bit_cast<F32>(bit_cast<U32>(biased) << 23);
    x[v] = splat(kTerms[0]);
  });
  unroll<5>([&](int term) {
    unroll<kExpVectors>([&](int v) { x[v] = fma(x[v], r[v], splat(kTerms[term + 1])); });
  });
  unroll<kExpVectors>([&](int v) { x[v] *= power_of_two[v]; });
}

}  // namespace transom::TRANSOM_ISA
