// The loops of kernels that compute a result from the pixels around each one.
#pragma once

#include "core/types.h"

namespace transom {

// A tile's rows have at least this many results.
constexpr Index kLeastTileRow = 32;

// Some rows of results, and dense copies of all that they read, the border included.
struct PaddedTile {
  // Whole vectors may be read past the end of a row.
  const Byte* inputs[2];
  Index pitch;
  Byte* out;
  Index out_pitch;
  Index rows, count, channels;
  // Of a neighbourhood, which is square.
  Index size;
  // Where the copies start in the image, and its sides.
  Index top, left, height, width;
  // Room for as many 64-bit numbers as an input's row has elements, and for whole vectors.
  Byte* work[3];
  // The definition's, in order.
  f64 settings[5];
};

struct DetectorLoops {
  static constexpr const char* kKind = "detector";
  void (*run)(PaddedTile tile);
};

}  // namespace transom
