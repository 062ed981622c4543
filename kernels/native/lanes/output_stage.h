// The fixed-point step from 32-bit sums to quantized values, as ops/linalg/output_stage.py defines
// it.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// Lane by lane, for biased sums of 33 bits.
[[gnu::noinline, gnu::cold]] inline S32 rescale_in_64_bits(S32 sums, S32 bias, S32 multipliers,
                                                           S32 shifts) {
  s32 results[kLanes];
  for (Index lane = 0; lane < kLanes; ++lane) {
    const auto of = [&](const S32& values) -> s64 {
      return read<s32>(reinterpret_cast<const s32*>(&values) + lane);
    };
    const auto saturated = [](s64 value) { return clamp<s64>(value, kLowest<s32>, kHighest<s32>); };
    const s64 shift = of(shifts);
    s64 value = of(sums) + of(bias);
    if (shift < 0) value = saturated(saturated(value) << -shift);
    value = (value * of(multipliers) + (1 << 30)) >> 31;
    if (shift > 0) value = (value - (value < 0) + (s64{1} << (shift - 1))) >> shift;
    results[lane] = s32(saturated(value));
  }
  return load<s32>(results);
}

// `totals * multipliers / 2^(31 + shifts)`, rounded twice and saturated.
TRANSOM_INLINE S32 rescale(S32 totals, S32 multipliers, S32 shifts) {
  const S32 raised = shift_left_sat(totals, max(-shifts, S32{}));
  const S32 value = multiply_q31(raised, shifts > 31 ? S32{} : multipliers);
  return shift_right_round(value, clamp(shifts, S32{}, splat(31)));
}

// The same for `sums + bias`, which may overflow.
TRANSOM_INLINE S32 rescale(S32 sums, S32 bias, S32 multipliers, S32 shifts) {
  const S32 totals = sums + bias;
  if (any(((totals ^ sums) & (totals ^ bias)) < 0)) {
    return rescale_in_64_bits(sums, bias, multipliers, shifts);
  }
  return rescale(totals, multipliers, shifts);
}

}  // namespace transom::TRANSOM_ISA
