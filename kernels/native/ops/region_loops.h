// The loops of the region driver, which work on one tile of output pixels. Steps are in bytes.
#pragma once

#include "core/types.h"

namespace transom {

// A whole number of vectors on every ISA.
constexpr Index kTilePixels = 512;

// Some channels of an image that has pixels, and what is read beyond its edges.
struct TileSource {
  const Byte* data;
  s32 height, width;
  Index channels;
  Index row_step, pixel_step, channel_step;
  f32 outside;
};

// Where each pixel of a tile reads along one axis. Any index may lie outside the image.
struct alignas(kCacheLineBytes) AxisTaps {
  s32 first[kTilePixels], second[kTilePixels];
  // Of the second.
  f32 weights[kTilePixels];
};

// The loops take whole vectors, so the taps are padded to one.
struct TileTaps {
  AxisTaps rows, columns;
  Index pixels;
};

// A result lies at `pixel * pixel_pitch + channel * channel_pitch`, in elements. Vectors run along
// the pitch that is 1.
struct TileResults {
  f32* values;
  s32* indices;
  Index pixel_pitch, channel_pitch;
  // A pixel's index is `first_index + row * index_pitch + column`.
  s32 first_index, index_pitch;
};

enum class Reading {
  kFirst,     // the pixel at the first taps
  kBilinear,  // the blend of all four
  kMax,       // the maximum of the rectangle from the first taps to the second
  kArgmax,    // that rectangle's first NaN, or else its first largest pixel, and its index
};

// A coordinate c is at the position `((c + shift) * scale + offset) * factor`, in pixels.
struct Coordinates {
  f32 shift, scale, offset, factor;
};

// How coordinates along one axis become taps.
struct Locating {
  Coordinates coordinates;
  // Positions are clamped to these.
  f32 low, high;
  bool bilinear;
};

// Exported for the image's type. Counts are of whole vectors.
struct RegionLoops {
  static constexpr const char* kKind = "region";
  using Read = void (*)(const TileSource& x, const TileTaps& taps, const TileResults& results);

  Index lanes;
  // By `Reading`. The first takes at least `lanes` dense channels, and the second any.
  Read across_channels[4], across_pixels[4];
  // Turns the coordinates that `taps.weights` holds into taps. A NaN reads outside the image.
  void (*locate)(AxisTaps& taps, Index count, const Locating& how);
  // `totals = values * scale`, plus what they held unless they are `fresh`.
  void (*add)(f32* totals, const f32* values, Index count, f32 scale, bool fresh);
  void (*divide)(f32* quotients, const f32* totals, Index count, f32 divisor);
  // To the image's type, in place. Values for an integer type are whole.
  void (*narrow)(f32* values, Index count);
};

}  // namespace transom
