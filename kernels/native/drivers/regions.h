// The region driver, for kernels whose data says where to read. See ops/vision/regions.py.
//
// It cuts [regions, height, width, channels] outputs into tiles and shares them among threads. A
// kernel gives each tile an image and taps, and has it read; the driver stores the results. Only
// the data says how long that takes, so the work goes in rounds, between which a job can stop.
#pragma once

#include <algorithm>
#include <functional>

#include "core/kernel.h"
#include "core/target.h"
#include "core/tiling.h"
#include "ops/region_loops.h"

namespace transom {

// Where one output row or column reads.
struct Tap {
  s32 first, second;
  f32 weight = 0;
};

class RegionTile {
 public:
  Index region() const { return region_; }

  // Reads from this image of x from now on, and `outside` beyond its edges.
  void set_image(Index image, f32 outside = 0);

  // Sets the taps from `tap_of(row)` or `tap_of(column)`, which count from the output's first.
  void set_row_taps(const auto& tap_of) {
    for (Index row = 0; row < height_; ++row)
      put(memory_.taps.rows, row * width_, width_, tap_of(top_ + row));
  }
  void set_column_taps(const auto& tap_of) {
    for (Index column = 0; column < width_; ++column)
      put(memory_.taps.columns, column, 1, tap_of(left_ + column));
    repeat_column_taps();
  }

  // Sets the taps from the tile's part of f32 coordinates [regions, height, width, 2], x first.
  // The image has to be set before.
  void set_taps(const Array& grid, const Locating& rows, const Locating& columns);

  // Each of these sets the tile's results.
  void fill(f32 value);
  void read(Reading how);
  // A pixel's index is `first_index + row * index_pitch + column`.
  void read_argmax(s32 first_index, s32 index_pitch);
  // The mean of bilinear samples, as roi_align defines it. The functions set a sample's taps.
  void read_mean(s32 down, s32 across, const std::function<void(s32)>& set_rows,
                 const std::function<void(s32)>& set_columns);

 private:
  friend class RegionDriver;

  // A tile's results stay in the first-level cache, beside its taps.
  static constexpr Index kValues = 4096;

  struct Memory {
    TileTaps taps;
    alignas(kCacheLineBytes) f32 values[kValues], row_totals[kValues], totals[kValues];
    s32 indices[kValues];
  };

  RegionTile(const CopyLoops& copy, const RegionLoops& loops, const Array& x, const Tiling& tiling,
             const Tile& tile, Memory& memory);

  static void put(AxisTaps& taps, Index at, Index count, Tap tap) {
    std::fill_n(taps.first + at, count, tap.first);
    std::fill_n(taps.second + at, count, tap.second);
    std::fill_n(taps.weights + at, count, tap.weight);
  }
  void repeat_column_taps();
  void write(const Array& out, const void* results) const;

  const CopyLoops& copy_;
  const RegionLoops& loops_;
  const Array& x_;
  Memory& memory_;
  Index region_, top_, left_, first_channel_, height_, width_;
  TileSource source_;
  TileResults results_;
  const RegionLoops::Read* readings_;
  // Of the results with their padding, in whole vectors.
  Index count_;
};

class RegionDriver {
 public:
  // The first output has x's type or f32. A second one holds the indices of `read_argmax`.
  RegionDriver(const Target& target, Type x, Type out);

  // Calls `compute` for each tile. A result reads about `reads` elements of x.
  Index run(const Array& x, Arrays outputs, Index reads,
            const std::function<void(RegionTile&)>& compute) const;

 private:
  Target target_;
  const RegionLoops& loops_;
  Type x_type_, out_type_;
};

}  // namespace transom
