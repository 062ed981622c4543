// The loops that optical_flow runs on a point's patches.
#pragma once

#include "core/types.h"

namespace transom {

constexpr Index kLargestPatch = 63;
// The loops take the rows of a patch in steps of at most so many pixels.
constexpr Index kPatchStep = 16;

// The pixels from which a patch is sampled, from its corner on, and the weights of the four taps.
// Its rows can be read in whole steps.
struct Patch {
  const Byte* pixels;
  Index pitch, size;
  s16 weights[4];
};

// Which of those pixels lie within the image.
struct Present {
  Index top, bottom, left, right;
};

// The samples of the previous frame and of its gradients, in the loops' own order.
struct Template {
  alignas(kCacheLineBytes) s16 samples[3 * kLargestPatch * (kLargestPatch + 1)];
};

struct FlowLoops {
  static constexpr const char* kKind = "flow";
  // Reads a pixel more on every side. Gives the sums of X X, X Y and Y Y.
  void (*sample)(const Patch& patch, Present present, Template& wanted, s64 (&sums)[3]);
  // Gives the sums of E X and E Y.
  void (*compare)(const Patch& patch, const Template& wanted, s64 (&sums)[2]);
};

}  // namespace transom
