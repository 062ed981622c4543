// The loops of the integral image.
#pragma once

#include "core/types.h"

namespace transom {

// Exported for the type of the sums, which wrap in it.
struct IntegralLoops {
  static constexpr const char* kKind = "integral";
  // out[i] = above[i] + carry + x[0] + ... + x[i], for u8 x; `out` may be `above`. Returns the
  // carry for what follows in the row.
  s64 (*integral_row)(const Byte* x, const Byte* above, Byte* out, Index count, s64 carry);
  // A whole row that bypasses the cache, and so also replaces `above`. `out` is aligned for a sum.
  void (*stream_integral_row)(const Byte* x, Byte* above, Byte* out, Index count);
};

}  // namespace transom
