// The loops of group and instance normalization. They work on strips: matrices of f32 with dense
// rows of `kLeastRowElements` to `kMostStripColumns`.
#pragma once

#include "ops/line_loops.h"

namespace transom {

constexpr Index kMostStripColumns = 1024;

// A value of each for every column.
struct ColumnTerms {
  const f32 *means, *factors, *weights, *biases;
};

struct GroupLoops {
  static constexpr const char* kKind = "group";
  // The sum of each column, which is one block at most; or with `means`, of its squares about them.
  void (*sum)(Matrix x, Index rows, Index columns, const f32* means, f32* totals);
  // (x - mean) * factor * weight + bias.
  void (*scale)(Matrix x, Index rows, Index columns, ColumnTerms terms, Matrix out);
};

}  // namespace transom
