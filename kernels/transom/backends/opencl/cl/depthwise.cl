// Depthwise convolution.

#include "finish.cl"
#include "images.cl"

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
      sums = floats ? as_int4(fma(as_float4(v), as_float4(w), as_float4(sums)))
                    : wrapping_add(sums, (v - args.x_zero_point) * (w - args.weights_zero_point));
    }
  }
  const Columns columns = load_columns(&args.finish, bias, factors, cell.channel, cell.length);
  if (floats) {
    const float4 total = 0.0f + as_float4(sums);  // which is never -0
    const int4 results = finish_floats(&args.finish, &columns, total);
    write_run(out, args.finish.out, cell.out, 1, cell.length, results);
  } else {
    store_integers(&args.finish, &columns, sums, out, cell.out, cell.length);
  }
}
