// The loops of convert_color and lookup. They take dense rows of at least `kLeastPixels`.
#pragma once

#include "core/types.h"

namespace transom {

constexpr Index kLeastPixels = 64;

// The planes of one side of a conversion.
enum ColorPlane { kPixelPlane, kChromaPlane };

// One row of pixels, or the two that share a row of chroma. Both then point to that.
struct ColorRows {
  // By plane, and then by row.
  const Byte* from[2][2];
  Byte* to[2][2];
  Index rows, count;
  // Blue comes before red, or V before U.
  bool source_is_swapped, target_is_swapped;
};

// What a side holds. Half-width chroma also has half the rows if it is the target.
enum class Colors { kGray, kRgb, kRgba, kYuv, kHalvedYuv, kCount };

struct PixelLoops {
  static constexpr const char* kKind = "pixels";
  using Convert = void (*)(const ColorRows& rows);
  // Null for a pair that has no conversion, or that is a copy.
  Convert (*conversion)(Colors source, Colors target, bool is_acl);
  // For one to four channels. Each has 256 bytes of `tables`.
  void (*look_up[4])(const Byte* tables, const Byte* from, Byte* to, Index pixels);
};

}  // namespace transom
