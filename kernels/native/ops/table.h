// The micro-kernels that an ISA exports. None allocates, keeps state or starts a thread, and none
// touches memory outside what it is given. Strides and pitches are in bytes.
#pragma once

#include "core/types.h"

namespace transom {

// ---- Element-wise kernels ----

constexpr int kMaxMapInputs = 4;
// A row kernel takes no fewer elements; the driver pads a shorter row.
constexpr Index kLeastRowElements = 32;
// So many elements of any type fill whole cache lines.
constexpr Index kSweepElements = kCacheLineBytes;

// A formula's parameters, in the order in which it uses them.
struct MapConstants {
  f64 floats[8];
  s64 integers[8];
  const Byte* table;
};

// Computes `count` dense elements from as many of each input, and returns whether one failed its
// check.
using RowFunction = bool (*)(const Byte* const* inputs, Byte* out, Index count,
                             const MapConstants& constants);

// Exported for the output's type and then the inputs'.
struct RowLoops {
  static constexpr const char* kKind = "row";
  // Its time per byte, as a multiple of a plain copy's.
  int cost;
  RowFunction run;
  // With stores that bypass the cache, for whole cache lines of the output.
  RowFunction stream;
};

// ---- Data movement ----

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
