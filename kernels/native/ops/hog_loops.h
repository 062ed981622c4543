// The loops that hog runs.
#pragma once

#include "core/types.h"

namespace transom {

struct BlockNorm {
  enum Kind { kL2Hys, kL2, kL1Sqrt } kind;
  f32 softening, clip;
};

// So many blocks are summed side by side, since each sum has to run in order.
constexpr Index kBlocksAtOnce = 8;

struct HogLoops {
  static constexpr const char* kKind = "hog";
  // Of kBlocksAtOnce blocks of `length` values, which lie `pitch` apart and are followed by zeros.
  // `pitch` is a multiple of kBlocksAtOnce.
  void (*normalize)(f32* blocks, Index pitch, BlockNorm norm);
};

}  // namespace transom
