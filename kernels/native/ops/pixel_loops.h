// The loops of convert_color. They take dense rows of at least `kLeastPixels`.
#pragma once

#include "core/types.h"

namespace transom {

constexpr Index kLeastPixels = 64;

// Only 4:2:0 and 4:4:4 have a plane of chroma, with two channels. Their pixels are luma.
enum ColorPlane { kFromPixels, kFromChroma, kToPixels, kToChroma };

// What a side holds. 4:2:2 is packed into two channels.
enum class Colors { kGray, kRgb, kRgba, kYuv444, kYuv422, kYuv420, kCount };

// One row of pixels, or two if a side is 4:2:0. Both then point to their row of its chroma.
struct ColorRows {
  Byte* planes[4][2];
  Index rows, count;
  // Blue comes before red, V before U, or in 4:2:2 chroma before luma.
  bool source_is_swapped, target_is_swapped;
  // The target's pixels are whole cache lines, and RGB may bypass the cache.
  bool streams;
};

struct PixelLoops {
  static constexpr const char* kKind = "pixels";
  using Convert = void (*)(const ColorRows& rows);
  // Null for a pair that has no conversion, or that is a copy.
  Convert (*conversion)(Colors source, Colors target, bool is_acl);
};

}  // namespace transom
