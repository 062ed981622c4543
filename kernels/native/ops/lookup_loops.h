// The loops of lookup. They take dense rows of at least 64 pixels.
#pragma once

#include "core/types.h"

namespace transom {

struct LookupLoops {
  static constexpr const char* kKind = "lookup";
  // For one to four channels. Each has 256 bytes of `tables`.
  void (*look_up[4])(const Byte* tables, const Byte* from, Byte* to, Index pixels);
};

}  // namespace transom
