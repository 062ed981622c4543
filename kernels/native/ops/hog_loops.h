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

// Of the table that has an entry for each pair of differences.
constexpr s32 kPolarSide = 511;

struct HogLoops {
  static constexpr const char* kKind = "hog";
  // The entry for each pixel of the middle row from its second on. It works in whole vectors.
  void (*differentiate)(const Byte* const (&rows)[3], Index count, s32* entries);
  // Of kBlocksAtOnce blocks, which lie `pitch` apart and are followed by zeros.
  // `pitch` is a multiple of kBlocksAtOnce.
  void (*normalize)(f32* blocks, Index pitch, BlockNorm norm);
};

}  // namespace transom
