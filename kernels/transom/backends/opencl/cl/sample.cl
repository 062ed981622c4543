// The sample driver: picks or blends pixels. See ops/vision/resample.py.

#include "arithmetic.cl"
#include "bilinear.cl"
#include "images.cl"

typedef struct {
  uint groups;
  Images images;
  uint bilinear;
  Range range;
} Sample;

INLINE float4 read_floats(const Images *images, global const uchar *input, Cell cell, uint y,
                          uint x) {
  const int4 values = read_pixel(images, input, cell, y, x);
  return images->type.kind == FLOAT ? as_float4(values) : convert_float4(values);
}

// `taps` has two indices and the second's weight for each output row, and then for each column.
KERNEL sample(global uchar *out, global const uchar *input, global const uint *taps,
              const Sample args) {
  const Images *images = &args.images;
  if (item_index() >= images->count) return;
  const Cell cell = find_cell(images, item_index());
  const uint3 row = vload3(cell.y, taps);
  const uint3 column = vload3(images->rows.outputs.value + cell.x, taps);
  int4 results;
  if (args.bilinear) {
    float4 values[4] = {read_floats(images, input, cell, row.x, column.x),
                        read_floats(images, input, cell, row.x, column.y),
                        read_floats(images, input, cell, row.y, column.x),
                        read_floats(images, input, cell, row.y, column.y)};
    const float4 v = bilinear(values, as_float(column.z), as_float(row.z));
    if (images->type.kind == FLOAT) {
      results = as_int4(v);
    } else {
      results = within(convert_int4_sat(round(v)), args.range.low, args.range.high);
    }
  } else {
    results = read_pixel(images, input, cell, row.x, column.x);
  }
  write_run(out, images->type, cell.out, 1, cell.length, results);
}
