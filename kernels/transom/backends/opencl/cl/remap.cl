// remap and warp. See ops/vision/remap.py.

#include "borders.cl"
#include "regions.cl"

#define FAR 0x1p22f

typedef enum { ROUNDED, TRUNCATED, FLOORED, BLEND, BLEND_32NDS, BLEND_ACL } Reading;

typedef struct {
  uint groups;
  Regions regions;
  Strided first;  // map_x, or the matrix
  Strided second;
  uint matrix_rows;  // 0 for maps
  uint first_row;
  uint first_column;
  Reading reading;
  Border border;
} Remap;

INLINE float transformed(const Remap *args, global const float *matrix, Cell cell, uint row) {
  const uint at = offset_of(&args->first, cell.region, row, 0, 0), step = args->first.strides[2];
  const float i = args->first_row + cell.row, j = args->first_column + cell.column;
  return fma(matrix[at], j, matrix[at + step] * i + matrix[at + 2 * step]);
}

INLINE float2 position(const Remap *args, global const float *first, global const float *second,
                       Cell cell) {
  if (!args->matrix_rows) {
    return (float2)(first[offset_of(&args->first, cell.region, cell.row, cell.column, 0)],
                    second[offset_of(&args->second, cell.region, cell.row, cell.column, 0)]);
  }
  const float px = transformed(args, first, cell, 0), py = transformed(args, first, cell, 1);
  if (args->matrix_rows == 2) return (float2)(px, py);
  const float w = transformed(args, first, cell, 2);
  return (float2)(quotient(px, w), quotient(py, w));
}

INLINE float4 bordered(const Remap *args, global const uchar *x, Cell cell, int row, int column) {
  const Regions *regions = &args->regions;
  if (args->border != CONSTANT) {
    row = border_source(args->border, row, regions->height);
    column = border_source(args->border, column, regions->width);
  }
  return pick(regions, x, cell, row, column);
}

KERNEL remap(global uchar *out, global const uchar *x, global const float *first,
             global const float *second, const Remap args) {
  const Regions *regions = &args.regions;
  if (item_index() >= regions->count) return;
  const Cell cell = find_cell(regions);
  float2 p = position(&args, first, second, cell);
  p = select((float2)-FAR, fmin(p, (float2)FAR), p > -FAR);
  if (args.reading == BLEND_32NDS) p = rint(p * 32) * 0.03125f;
  const float2 whole = args.reading == ROUNDED     ? rint(p)
                       : args.reading == TRUNCATED ? trunc(p)
                                                   : floor(p);
  const int2 at = convert_int2(whole);
  float4 v = bordered(&args, x, cell, at.y, at.x);
  if (args.reading >= BLEND) {
    const float4 x01 = bordered(&args, x, cell, at.y, at.x + 1),
                 x10 = bordered(&args, x, cell, at.y + 1, at.x),
                 x11 = bordered(&args, x, cell, at.y + 1, at.x + 1);
    const float4 fx = p.x - whole.x, fy = p.y - whole.y;
    if (args.reading == BLEND_ACL) {
      const float4 cx = 1 - fx, cy = 1 - fy;
      v = fma(x11, fy * fx, fma(x10, fy * cx, fma(v, cy * cx, x01 * (cy * fx))));
    } else {
      const float4 top = fma(fx, x01 - v, v), bottom = fma(fx, x11 - x10, x10);
      v = fma(fy, bottom - top, top);
    }
    if (regions->out.type.kind != FLOAT)
      v = args.reading == BLEND ? rint(v) : floor(args.reading == BLEND_32NDS ? v + 0.5f : v);
  }
  write_cell(out, &regions->out, cell, v);
}
