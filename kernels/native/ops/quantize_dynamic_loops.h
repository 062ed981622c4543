// The two passes of quantize_dynamic.
#pragma once

#include "core/types.h"

namespace transom {

struct FloatRange {
  f32 low = 0, high = 0;
};

// Exported for the input's type. Both take dense elements.
struct DynamicLoops {
  static constexpr const char* kKind = "dynamic";
  static constexpr Index kLeastElements = 64;
  // Widens `range` to hold the finite ones.
  void (*widen)(const Byte* x, Index count, FloatRange* range);
  void (*quantize)(const Byte* x, Byte* out, Index count, f32 scale, s32 zero_point);
};

}  // namespace transom
