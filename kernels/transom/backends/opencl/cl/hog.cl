// The two steps of hog, on dense images.

#include "borders.cl"
#include "expr.cl"

// Output i reads `size` cells from `i * stride - before` on.
typedef struct {
  uint length;  // of the input
  Divisor outputs;
  uint size;
  uint stride;
  int before;
} Span;

typedef enum { L2_HYS, L2, L1_SQRT } Norm;

typedef struct {
  uint groups;
  uint count;  // of work-items
  Span rows;
  Span columns;
  uint out_offset;
  uint x_offset;
  Border border;
  uint value;
  Divisor bins;
  Divisor turn;
  float scale;
  Divisor length;  // of a block
  Divisor block_row;
  Norm norm;
  float softening;
  float clip;
} Hog;

// The column, row and image at which an output pixel starts to read.
INLINE int4 first_read(const Hog *args, uint number) {
  const uint x = split(&number, args->columns.outputs) * args->columns.stride;
  const uint y = split(&number, args->rows.outputs) * args->rows.stride;
  return (int4)((int)x - args->columns.before, (int)y - args->rows.before, number, 0);
}

INLINE int pixel_at(const Hog *args, global const uchar *pixels, int4 first, int down, int across) {
  const uint height = args->rows.length, width = args->columns.length;
  const int y = first.y + down, x = first.x + across;
  if (is_constant(args->border, y, x, height, width)) return args->value;
  const uint row = first.z * height + border_source(args->border, y, height);
  return pixels[args->x_offset + row * width + border_source(args->border, x, width)];
}

// A work-item for each cell. `tallies` is [bins, cells], so that neighbours' lie together.
KERNEL hog_cells(global float *out, global ulong *tallies, global const uchar *pixels,
                 global const ushort2 *table, const Hog args) {
  const uint cell = item_index(), bins = args.bins.value;
  if (cell >= args.count) return;
  tallies += cell;
  for (uint bin = 0; bin < bins; ++bin) tallies[bin * args.count] = 0;
  const int4 first = first_read(&args, cell);
  for (uint y = 1; y <= args.rows.stride; ++y) {
    for (uint x = 1; x <= args.columns.stride; ++x) {
      const int gx =
          pixel_at(&args, pixels, first, y, x + 1) - pixel_at(&args, pixels, first, y, x - 1);
      const int gy =
          pixel_at(&args, pixels, first, y + 1, x) - pixel_at(&args, pixels, first, y - 1, x);
      const ushort2 polar = table[(gy + 255) * 511 + gx + 255];
      const uint m = polar.x;
      uint place = 2 * bins * polar.y + args.turn.value / 2;
      const uint rest = split(&place, args.turn), bin = split(&place, args.bins);
      tallies[bin * args.count] += m * (args.turn.value - rest);
      tallies[(bin + 1 < bins ? bin + 1 : 0) * args.count] += m * rest;
    }
  }
  for (uint bin = 0; bin < bins; ++bin)
    out[args.out_offset + cell * bins + bin] = (long)tallies[bin * args.count] * args.scale;
}

INLINE float block_value(const Hog *args, global const float *cells, int4 first, uint index) {
  const uint along = split(&index, args->block_row);
  const uint row = first.z * args->rows.length + first.y + index;
  return cells[args->x_offset + (row * args->columns.length + first.x) * args->bins.value + along];
}

// A work-item for each block finds its two factors, since the sums run in order.
KERNEL hog_factors(global float2 *factors, global const float *cells, const Hog args) {
  if (item_index() >= args.count) return;
  const int4 first = first_read(&args, item_index());
  float sum = 0;
  for (uint index = 0; index < args.length.value; ++index) {
    const float value = block_value(&args, cells, first, index);
    sum += args.norm == L1_SQRT ? value : value * value;
  }
  float2 own = (float2)(quotient(1, square_root(sum) + args.softening), 1);
  if (args.norm == L2_HYS) {
    sum = 0;
    for (uint index = 0; index < args.length.value; ++index) {
      const float value = fmin(block_value(&args, cells, first, index) * own.x, args.clip);
      sum += value * value;
    }
    own.y = quotient(1, square_root(sum) + 0.001f);
  }
  factors[item_index()] = own;
}

KERNEL hog_blocks(global float *out, global const float2 *factors, global const float *cells,
                  const Hog args) {
  uint block = item_index();
  if (block >= args.count) return;
  const uint index = split(&block, args.length);
  const float value = block_value(&args, cells, first_read(&args, block), index) * factors[block].x;
  out[args.out_offset + item_index()] =
      args.norm == L2_HYS ? fmin(value, args.clip) * factors[block].y : value;
}
