// The sample driver: picks or blends pixels. See ops/vision/resample.py.

#include "arithmetic.cl"
#include "images.cl"

typedef struct {
  uint groups;
  Images images;
  uint bilinear;
  Range range;
} Sample;

INLINE float4 weigh(const float4 *values, float4 weights) {
  return values[0] * weights.x + values[1] * weights.y + values[2] * weights.z +
         values[3] * weights.w;
}

// The blend of floats that are not all finite, or that rounding has taken past the largest.
INLINE float4 blend_extremes(float4 *values, float4 weights) {
  if (weights.x == 0) values[0] = -0.0f;
  if (weights.y == 0) values[1] = -0.0f;
  if (weights.z == 0) values[2] = -0.0f;
  if (weights.w == 0) values[3] = -0.0f;
  const float4 sum = weigh(values, weights);
  const float4 bound =
      fmax(fmax(fabs(values[0]), fabs(values[1])), fmax(fabs(values[2]), fabs(values[3])));
  return select(sum, copysign(bound, sum), fabs(sum) > bound);
}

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
    const float down = as_float(row.z), up = 1.0f - down;
    const float right = as_float(column.z), left = 1.0f - right;
    const float4 weights = (float4)(up * left, up * right, down * left, down * right);
    float4 values[4] = {read_floats(images, input, cell, row.x, column.x),
                        read_floats(images, input, cell, row.x, column.y),
                        read_floats(images, input, cell, row.y, column.x),
                        read_floats(images, input, cell, row.y, column.y)};
    float4 v = weigh(values, weights);
    if (images->type.kind == FLOAT) {
      if (!all(isfinite(v))) v = select(blend_extremes(values, weights), v, isfinite(v));
      results = as_int4(v);
    } else {
      results = within(convert_int4_sat(round(v)), args.range.low, args.range.high);
    }
  } else {
    results = read_pixel(images, input, cell, row.x, column.x);
  }
  write_run(out, images->type, cell.out, 1, cell.length, results);
}
