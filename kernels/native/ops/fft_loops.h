// The loops of a Fourier transform. Each lane of a vector does a transform of its own.
#pragma once

#include "core/types.h"

namespace transom {

constexpr int kMostFftLanes = 16;

// As `fourier.Pass`.
struct FftPass {
  Index radix, done, start;
};

// Null, or complex numbers from any of which a whole vector can be read.
struct FftTable {
  const f32 *real, *imaginary;
};

// Where a block comes from or goes to. Strides are in bytes.
struct FftSide {
  Byte* starts[kMostFftLanes];
  // How many positions each lane has, in falling order. The rest are zero, or dropped.
  Index lengths[kMostFftLanes];
  Index stride, parts, part_stride;
  bool swapped;
  FftTable factors;
};

struct FftBlock {
  Index lanes, size;
  // 0 if the lanes are whole lines. Otherwise they are columns of one line that is folded to rows
  // of this width, and position p of lane l is its element `first + l + p * width`.
  Index width, first;
  const FftPass* passes;
  Index pass_count;
  // Where each position goes, for the passes to work in place.
  const Index* order;
  FftTable twiddles;
  f32 scale;
  FftSide from, to;
  // If there are any, the spectrum is multiplied by these and transformed again, with its parts
  // swapped. That is Bluestein's convolution, and takes twice the scratch.
  FftTable between;
};

struct FftLoops {
  static constexpr const char* kKind = "fft";
  Index lanes;
  // The scratch is aligned, and holds a complex number for each lane and position.
  void (*transform)(const FftBlock& block, Byte* scratch);
};

}  // namespace transom
