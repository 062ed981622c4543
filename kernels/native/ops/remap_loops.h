// The loops of remap and warp. See ops/vision/remap.py.
#pragma once

#include "core/border.h"

namespace transom {

enum class MapReading { kRounded, kTruncated, kFloored, kBlend, kBlend32nds, kBlendAcl };

// The loops take up to so many pixels of a row, and so many channels of each.
constexpr Index kRunPixels = 512, kRunChannels = 4;
// They may write so far past a whole run.
constexpr Index kSpilledBytes = 16;

// An image whose pixels have their channels side by side.
struct MapSource {
  const Byte* data;
  Index pitch, pixel_step;
  s32 height, width;
  // A row's pixels follow each other, and every offset fits 32 bits.
  bool is_compact;
  Border border;
  // The pixel of a constant border.
  Byte outside[4 * kRunChannels];
  MapReading reading;
  // The hardware cannot foresee what a turned row reads. So for every `probe_step`th pixel from
  // `first_probe` on, the loops prefetch what lies `ahead` bytes further.
  Index ahead, first_probe, probe_step;
};

// The loops work in whole vectors, so they may use what follows a run's last pixel.
struct MapPositions {
  alignas(kCacheLineBytes) f32 x[kRunPixels], y[kRunPixels];
};

struct WarpMatrix {
  f32 rows[3][3];
  bool is_affine;
};

struct RemapLoops {
  static constexpr const char* kKind = "remap";
  void (*transform)(const WarpMatrix& matrix, Index row, Index column, Index count,
                    MapPositions& to);
  // By channels less one. It changes the positions.
  void (*read[kRunChannels])(const MapSource& x, MapPositions& at, Index count, Byte* out);
};

}  // namespace transom
