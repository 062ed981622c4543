// The loops of the separable driver.
#pragma once

#include "ops/row_loops.h"

namespace transom {

// The largest vector of any ISA that has these loops.
constexpr Index kColumnBytes = 32;

// One pass over a block of dense rows. Output i sums `counts[i]` inputs from `first[i] - origin`
// on, with the weights from `weights + i * weight_stride`: f32 if either type is, and otherwise
// s32.
struct FilterPass {
  const Byte* in;
  Byte* out;
  Index in_pitch, out_pitch;
  const s32 *first, *counts;
  const u32* weights;
  Index weight_stride, origin, outputs;
  // Going down, the elements in a row; going across, the rows.
  Index lines;
  // The rest is for going across. Rows have room for `kLeastRowElements`, however few they hold.
  Index inputs, channels;
  // Of an exact sum that becomes a byte.
  f32 scale;
  // `kColumnBytes` for each element of an input row and of an output row.
  Byte* scratch;
};

// They are exported as "down" and "across", by the types of input and output.
struct SeparableLoops {
  static constexpr const char* kKind = "separable";
  void (*run)(const FilterPass& pass);
};

}  // namespace transom
