// The loop that finds the range of some floats.
#pragma once

#include "ops/row_loops.h"

namespace transom {

struct FloatRange {
  f32 low = 0, high = 0;
};

// Exported for the input's type.
struct RangeLoops {
  static constexpr const char* kKind = "range";
  // Widens `range` to hold the finite ones among `kLeastRowElements` dense elements or more.
  void (*widen)(const Byte* x, Index count, FloatRange* range);
};

}  // namespace transom
