// The fixed-point step from 32-bit sums to quantized values, as ops/linalg/output_stage.py defines
// it.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// A multiplier and a shift per lane. Made outside a loop, it keeps their set-up out of it.
class FixedPointScale {
 public:
  TRANSOM_INLINE FixedPointScale(S32 multipliers, S32 shifts)
      : multipliers_(multipliers), left_(max(-shifts, S32{})), right_(max(shifts, S32{})) {}

  TRANSOM_INLINE S32 apply(S32 sums) const { return apply_rightwards(shift_left_sat(sums, left_)); }

  // The same for less, where no shift is negative.
  TRANSOM_INLINE S32 apply_rightwards(S32 sums) const {
    return shift_right_round(multiply_q31(sums, multipliers_), right_);
  }

 private:
  S32 multipliers_, left_, right_;
};

// Adds the zero point and clamps to stored values. Clamping first keeps the sum from overflowing.
class StoredRange {
 public:
  TRANSOM_INLINE StoredRange(s32 zero_point, s32 low, s32 high)
      : zero_point_(splat(zero_point)),
        low_(splat(low - zero_point)),
        high_(splat(high - zero_point)) {}

  TRANSOM_INLINE S32 apply(S32 scaled) const { return clamp(scaled, low_, high_) + zero_point_; }

 private:
  S32 zero_point_, low_, high_;
};

}  // namespace transom::TRANSOM_ISA
