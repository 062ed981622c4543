// The loops of element-wise kernels. No ISA's loop allocates, keeps state, starts a thread or
// touches memory outside what it is given. Strides and pitches are in bytes.
#pragma once

#include "core/types.h"

namespace transom {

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

}  // namespace transom
