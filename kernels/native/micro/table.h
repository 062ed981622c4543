// The micro-kernels that an ISA exports. None allocates, keeps state or starts a thread, and none
// touches memory outside what it is given.
#pragma once

#include "core/types.h"

namespace transom {

// ---- Element-wise kernels ----

constexpr int kMaxMapInputs = 4;
// A row kernel takes no fewer elements; the driver pads a shorter row.
constexpr Index kLeastRowElements = 32;

// What a row kernel needs beside its operands. Each kernel says what the positions mean.
struct MapConstants {
  f32 floats[6];
  s32 integers[4];
  Byte table[256];
};

// Computes `count` dense elements from as many of each input.
using RowFunction = void (*)(const Byte* const* inputs, Byte* out, Index count,
                             const MapConstants& constants);

struct RowKernel {
  const char* name;
  int input_count;
  Type inputs[kMaxMapInputs];
  Type output;
  // Its time per byte, as a multiple of a plain copy's.
  int cost;
  RowFunction run;
};

// ---- Data movement ----

// A two-dimensional copy. Strides are in bytes.
struct PlaneCopy {
  Index rows, columns, itemsize;
  const Byte* from;
  Index from_row_stride, from_column_stride;
  Byte* to;
  Index to_row_stride, to_column_stride;
};

struct MicroKernels {
  const char* isa;
  // Lists that end with an entry without a name; the last list is null.
  const RowKernel* const* row_kernels;
  void (*copy_plane)(const PlaneCopy& plane);
};

}  // namespace transom
