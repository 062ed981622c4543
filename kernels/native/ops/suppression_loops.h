// The loops that non_max_suppression runs.
#pragma once

#include "core/types.h"

namespace transom {

// A box with its corners in order, or `Number` of them side by side.
template <class Number>
struct BoxOf {
  Number left, top, right, bottom, area;
};

constexpr Index kBoxesPerGroup = 8;
// A box of all zeros overlaps nothing.
using BoxGroup = BoxOf<f32[kBoxesPerGroup]>;

struct SuppressionLoops {
  static constexpr const char* kKind = "suppression";
  // The position of the first score from `begin` on that is above `threshold`, or else `end`.
  Index (*first_above)(const Byte* scores, Index stride, Index begin, Index end, f32 threshold);
  // Whether `box` overlaps any of these by more than `threshold`, which is not negative.
  bool (*is_suppressed)(const BoxOf<f32>& box, const BoxGroup* groups, Index count, f32 threshold);
};

}  // namespace transom
