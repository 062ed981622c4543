// The loops that the line driver runs.
#pragma once

#include "ops/row_loops.h"

namespace transom {

constexpr int kMaxLineInputs = 3;

// Dense rows, `pitch` bytes apart.
struct Matrix {
  Byte* data;
  Index pitch;
};

// An input with one value per position is repeated for every line.
struct LineBlock {
  Index rows, columns;
  Matrix out, inputs[kMaxLineInputs];
};

using LineFunction = void (*)(const LineBlock& block, const MapConstants& constants);

// Exported under the kernel's name, for the output's type and then the inputs'.
struct LineLoops {
  static constexpr const char* kKind = "line";
  // Its time per byte, as a multiple of a plain copy's.
  int cost;
  // Each row is a line.
  LineFunction along_rows;
  // Each column is a line. If there is one, it takes the lines shorter than `kLeastRowElements`, so
  // that neither function gets fewer columns than that.
  LineFunction down_columns = nullptr;
  // Whether it also takes longer lines, where they lie side by side.
  bool takes_long_columns = false;
};

}  // namespace transom
