// The loops that move data.
#pragma once

#include "ops/row_loops.h"

namespace transom {

struct PlaneCopy {
  Index rows, columns, itemsize;
  const Byte* from;
  Index from_row_stride, from_column_stride;
  Byte* to;
  Index to_row_stride, to_column_stride;
  // Whether long dense rows should bypass the cache.
  bool streaming;
};

constexpr int kMostChannels = 4;

// Dense planes of at least `kLeastRowElements`, and the dense pixels that they are to make.
struct PlanePacking {
  const Byte* planes[kMostChannels];
  Byte* pixels;
  Index channels, count, itemsize;
};

struct CopyLoops {
  static constexpr const char* kKind = "copy";
  const char* isa;
  void (*copy_plane)(const PlaneCopy& plane);
  // From two channels up.
  void (*pack_planes)(const PlanePacking& packing);
  // Other threads see the stores that bypassed the cache only after this.
  void (*finish_streaming)();
};

}  // namespace transom
