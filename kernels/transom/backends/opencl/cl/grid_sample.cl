// See ops/vision/grid_sample.py.

#include "regions.cl"

typedef struct {
  float shift;
  float scale;
  float offset;
  float factor;
} Coordinates;

typedef struct {
  uint groups;
  Regions regions;
  Strided grid;
  Coordinates rows;
  Coordinates columns;
  uint bilinear;
  uint replicate;
} GridSample;

// At -1 and at `length`, no pixel has any weight.
INLINE float position(float coordinate, Coordinates by, uint length, bool replicate) {
  const float p = ((coordinate + by.shift) * by.scale + by.offset) * by.factor;
  return isnan(p) ? -1.0f : clamp(p, replicate ? 0.0f : -1.0f, (float)(length - replicate));
}

KERNEL grid_sample(global uchar *out, global const uchar *x, global const float *grid,
                   const GridSample args) {
  const Regions *regions = &args.regions;
  if (item_index() >= regions->count) return;
  const Cell cell = find_cell(regions);
  const uint at = offset_of(&args.grid, cell.region, cell.row, cell.column, 0);
  const float column = position(grid[at], args.columns, regions->width, args.replicate);
  const float row =
      position(grid[at + args.grid.strides[3]], args.rows, regions->height, args.replicate);
  write_cell(out, &regions->out, cell,
             args.bilinear ? interpolate(regions, x, cell, tap_at(row), tap_at(column))
                           : pick(regions, x, cell, (int)rint(row), (int)rint(column)));
}
