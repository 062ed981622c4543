// The region driver, for kernels whose data says where to read. See ops/vision/regions.py.
// A work-item computes a cell: four channels of one output pixel.

#include "bilinear.cl"
#include "expr.cl"
#include "quads.cl"

// An operand of up to four axes.
typedef struct {
  Type type;
  uint offset;
  uint strides[4];
} Strided;

typedef struct {
  uint count;  // of cells
  Strided x;
  Strided out;
  uint height;  // of x
  uint width;
  uint channels;
  Divisor out_height;
  Divisor out_width;
  Divisor quads;
  float outside;  // what lies beyond x's edges
} Regions;

typedef struct {
  uint region;
  uint image;
  uint row;
  uint column;
  uint channel;
  uint length;  // channels in this quad
} Cell;

// Two indices, which may lie outside the image, and the second's weight.
typedef struct {
  int first;
  int second;
  float weight;
} Tap;

INLINE uint offset_of(const Strided *array, uint a, uint b, uint c, uint d) {
  const uint4 steps = (uint4)(a, b, c, d) * FOUR(array->strides);
  return array->offset + steps.x + steps.y + steps.z + steps.w;
}

// Neighbouring work-items follow the output through memory.
INLINE Cell find_cell(const Regions *regions) {
  const bool planar = regions->out.strides[3] != 1;
  Cell cell;
  uint number = item_index(), nth_quad = planar ? 0 : split(&number, regions->quads);
  cell.column = split(&number, regions->out_width);
  cell.row = split(&number, regions->out_height);
  if (planar) nth_quad = split(&number, regions->quads);
  cell.region = cell.image = number;
  cell.channel = 4 * nth_quad;
  cell.length = min(4u, regions->channels - cell.channel);
  return cell;
}

INLINE float4 pick(const Regions *regions, global const uchar *input, Cell cell, int row,
                   int column) {
  if ((uint)row >= regions->height || (uint)column >= regions->width) return regions->outside;
  const Strided *x = &regions->x;
  const uint at = offset_of(x, cell.image, row, column, cell.channel);
  const int4 values = read_run(input, x->type, at, x->strides[3], cell.length);
  return x->type.kind == FLOAT ? as_float4(values) : convert_float4(values);
}

INLINE float4 interpolate(const Regions *regions, global const uchar *input, Cell cell, Tap row,
                          Tap column) {
  float4 values[4] = {pick(regions, input, cell, row.first, column.first),
                      pick(regions, input, cell, row.first, column.second),
                      pick(regions, input, cell, row.second, column.first),
                      pick(regions, input, cell, row.second, column.second)};
  return bilinear(values, column.weight, row.weight);
}

INLINE Tap tap_at(float position) {
  const float whole = floor(position);
  const Tap tap = {(int)whole, (int)whole + 1, position - whole};
  return tap;
}

INLINE void write_stored(global uchar *buffer, const Strided *out, Cell cell, int4 values) {
  const uint at = offset_of(out, cell.region, cell.row, cell.column, cell.channel);
  write_run(buffer, out->type, at, out->strides[3], cell.length, values);
}

// Values for an integer type are whole.
INLINE void write_cell(global uchar *buffer, const Strided *out, Cell cell, float4 values) {
  write_stored(buffer, out, cell, out->type.kind == FLOAT ? as_int4(values) : convert_int4(values));
}
