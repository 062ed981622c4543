// Kernels of dense NHWC images that work in cells: four channels of one output pixel.

#include "finish.cl"
#include "tally.cl"

// How a filter moves along one axis. Coordinates wrap, so one comparison finds both borders.
typedef struct {
  uint length;  // of the input
  Divisor outputs;
  uint size;
  uint stride;
  uint dilation;
  uint before;
  uint after;
} Slide;

typedef struct {
  uint count;  // of cells
  Type type;
  uint x_offset;
  uint x_channels;
  uint out_offset;
  uint out_channels;
  Divisor quads;
  Slide rows;
  Slide columns;
} Images;

typedef struct {
  uint image;
  uint y;
  uint x;
  uint channel;
  uint length;  // channels in this quad
  uint out;
} Cell;

INLINE Cell find_cell(const Images *images, uint number) {
  Cell cell;
  cell.image = number;
  cell.channel = 4 * split(&cell.image, images->quads);
  cell.length = min(4u, images->out_channels - cell.channel);
  cell.out = images->out_offset + cell.image * images->out_channels + cell.channel;
  cell.x = split(&cell.image, images->columns.outputs);
  cell.y = split(&cell.image, images->rows.outputs);
  return cell;
}

INLINE uint pixel(const Images *images, Cell cell, uint y, uint x) {
  const uint number = (cell.image * images->rows.length + y) * images->columns.length + x;
  return images->x_offset + number * images->x_channels;
}

INLINE int4 read_pixel(const Images *images, global const uchar *input, Cell cell, uint y, uint x) {
  return read_run(input, images->type, pixel(images, cell, y, x) + cell.channel, 1, cell.length);
}

INLINE uint tap_index(Slide slide, uint output, uint tap) {
  return output * slide.stride + tap * slide.dilation - slide.before;
}

typedef struct {
  uint groups;
  Images images;
  Type weights;
  uint weights_offset;
  Divisor multiplier;
  int x_zero_point;
  int weights_zero_point;
  Finish finish;
} Depthwise;

KERNEL depthwise(global uchar *out, global const uchar *input, global const uchar *weights,
                 global const int *bias, global const int *factors, const Depthwise args) {
  const Images *images = &args.images;
  if (item_index() >= images->count) return;
  const Cell cell = find_cell(images, item_index());
  const bool floats = images->type.kind == FLOAT;
  const uint4 outputs = run_offsets(cell.channel, 1, cell.length);
  const uint4 sources = QUOTIENT(uint4, outputs, args.multiplier);

  int4 sums = 0;
  for (uint row = 0; row < images->rows.size; ++row) {
    const uint y = tap_index(images->rows, cell.y, row);
    if (y >= images->rows.length) continue;
    for (uint column = 0; column < images->columns.size; ++column) {
      const uint x = tap_index(images->columns, cell.x, column);
      if (x >= images->columns.length) continue;
      const uint at = pixel(images, cell, y, x), size = images->type.size;
      const uint4 bytes = args.multiplier.value == 1
                              ? load_run(input, size, at + cell.channel, 1, cell.length)
                              : gather(input, size, at + sources);
      const uint tap = (row * images->columns.size + column) * images->out_channels;
      const int4 w =
          read_run(weights, args.weights, args.weights_offset + tap + cell.channel, 1, cell.length);
      const int4 v = decode(bytes, images->type);
      sums = floats ? as_int4(as_float4(v) * as_float4(w) + as_float4(sums))
                    : wrapping_add(sums, (v - args.x_zero_point) * (w - args.weights_zero_point));
    }
  }
  const Columns columns = load_columns(&args.finish, bias, factors, cell.channel, cell.length);
  if (floats) {
    const int4 results = finish_floats(&args.finish, &columns, as_float4(sums));
    write_run(out, images->type, cell.out, 1, cell.length, results);
  } else {
    store_integers(&args.finish, &columns, sums, out, cell.out, cell.length);
  }
}

typedef struct {
  uint groups;
  Images images;
  Tally tally;
  uint team_bits;
  uint across_bits;  // of those, how many spread the team along a row of the window
  uint counts_padding;
  int x_zero_point;
  float ratio;
  float offset;
  uint divides;
  Range range;
} Pool;

// The start and stop of an output's window, within the image or within the padded image.
INLINE int2 span(Slide slide, uint output, bool padded) {
  const int start = as_int(tap_index(slide, output, 0));
  const long stop = min((long)start + slide.size, (long)slide.length + (padded ? slide.after : 0));
  return (int2)(padded ? start : max(start, 0), (int)stop);
}

INLINE long area(int2 rows, int2 columns) {
  return (long)(rows.y - rows.x) * (columns.y - columns.x);
}

// The results for a tally of the window's `inside` cells.
INLINE int4 pooled(const Pool *args, Cell cell, long4 tally, long inside) {
  const Images *images = &args->images;
  const long cells = area(span(images->rows, cell.y, args->counts_padding),
                          span(images->columns, cell.x, args->counts_padding));
  if (args->tally == FLOAT_SUM) return as_int4(float_tally(tally) / convert_float(cells));
  if (images->type.kind == FLOAT) return ordered(convert_int4(tally));
  if (args->divides) {
    const float4 scaled = convert_float4(tally - inside * args->x_zero_point) * args->ratio;
    // Whatever lies outside these bounds gives 0 or saturates, as the bounds do.
    const float4 size = clamp(fabs(scaled), 0x1p-8f, 0x1p100f);
    const float n = convert_float(cells);
    const float4 means = (float4)(exact_quotient(size.x, n), exact_quotient(size.y, n),
                                  exact_quotient(size.z, n), exact_quotient(size.w, n));
    return place(convert_int4_sat_rte(copysign(means, scaled)), args->range);
  }
  float factor = args->ratio;
  if (args->tally == INTEGER_SUM) {
    tally += (cells - inside) * args->x_zero_point;
    factor *= exact_quotient(1.0f, convert_float(cells));
  }
  const float4 steps = convert_float4(tally) * factor + args->offset;
  return within(convert_int4_sat_rte(steps), args->range.low, args->range.high);
}

// A team shares each window. Its shape follows from the window's size alone, and so does the order
// of a float sum.
KERNEL pool(global uchar *out, global const uchar *input, const Pool args) {
  local long4 shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Images *images = &args.images;
  const Team team = find_team(args.team_bits, false);
  const Cell cell = find_cell(images, min(team.number, images->count - 1));
  const bool floats = images->type.kind == FLOAT, averages = args.tally != HIGHEST;
  const int2 rows = span(images->rows, cell.y, false);
  const int2 columns = span(images->columns, cell.x, false);

  const uint across = 1 << args.across_bits, down = team.size >> args.across_bits;
  long4 tally = averages ? 0 : INT_MIN;
  for (uint y = rows.x + (team.member >> args.across_bits); y < (uint)rows.y; y += down) {
    for (uint x = columns.x + (team.member & (across - 1)); x < (uint)columns.y; x += across) {
      int4 values = read_pixel(images, input, cell, y, x);
      if (floats && !averages) values = ordered_nan_last(values);
      tally = add_to_tally(args.tally, tally, convert_long4(values));
    }
  }
  tally = team_tally(shared, team, args.tally, tally);
  if (team.number < images->count && team.member == 0) {
    const int4 results = pooled(&args, cell, tally, area(rows, columns));
    write_run(out, images->type, cell.out, 1, cell.length, results);
  }
  leave_together();
}

typedef struct {
  uint groups;
  Images images;
  uint bilinear;
  Range range;
} Resize;

INLINE float4 sample(const Images *images, global const uchar *input, Cell cell, uint y, uint x) {
  const int4 values = read_pixel(images, input, cell, y, x);
  return images->type.kind == FLOAT ? as_float4(values) : convert_float4(values);
}

// `taps` has two indices and the second's weight for each output row, and then for each column.
KERNEL resize(global uchar *out, global const uchar *input, global const uint *taps,
              const Resize args) {
  const Images *images = &args.images;
  if (item_index() >= images->count) return;
  const Cell cell = find_cell(images, item_index());
  const uint3 row = vload3(cell.y, taps);
  const uint3 column = vload3(images->rows.outputs.value + cell.x, taps);
  int4 results;
  if (args.bilinear) {
    const float down = as_float(row.z), up = 1.0f - down;
    const float right = as_float(column.z), left = 1.0f - right;
    const float4 v = sample(images, input, cell, row.x, column.x) * (up * left) +
                     sample(images, input, cell, row.x, column.y) * (up * right) +
                     sample(images, input, cell, row.y, column.x) * (down * left) +
                     sample(images, input, cell, row.y, column.y) * (down * right);
    results = images->type.kind == FLOAT
                  ? as_int4(v)
                  : within(convert_int4_sat(round(v)), args.range.low, args.range.high);
  } else {
    results = read_pixel(images, input, cell, row.x, column.x);
  }
  write_run(out, images->type, cell.out, 1, cell.length, results);
}
