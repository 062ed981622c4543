// One pass of resize's filters, along the middle axis of dense [outer, length, inner] arrays.
// A work-item computes four neighbours along the inner axis. See ops/vision/separable.py.

#include "arithmetic.cl"
#include "quads.cl"

#define FRACTION_BITS 22

typedef enum { FIXED, CELLS, FLOATS } Sums;

typedef struct {
  uint groups;
  uint count;
  Type x_type;
  uint x_offset;
  Type out_type;
  uint out_offset;
  uint length;
  Divisor outputs;
  uint inner;
  Divisor quads;
  uint entry_size;
  Sums sums;
  float scale;
  Range range;
} FilterAxis;

// Each output's entry in `table` holds its first input, the number of inputs, and their weights.
KERNEL filter_axis(global uchar *out, global const uchar *x, global const int *table,
                   const FilterAxis args) {
  uint line = item_index();
  if (line >= args.count) return;
  const uint start = 4 * split(&line, args.quads), run = min(4u, args.inner - start);
  const uint to = args.out_offset + line * args.inner + start;
  global const int *entry = table + split(&line, args.outputs) * args.entry_size;
  const uint from = args.x_offset + (line * args.length + entry[0]) * args.inner + start;

  int4 whole = 0;
  float4 real = 0;
  for (int tap = 0; tap < entry[1]; ++tap) {
    const int4 values = read_run(x, args.x_type, from + tap * args.inner, 1, run);
    if (args.sums == FLOATS) {
      real += (args.x_type.kind == FLOAT ? as_float4(values) : convert_float4(values)) *
              as_float(entry[2 + tap]);
    } else {
      whole += values * entry[2 + tap];
    }
  }
  int4 results = args.sums == FLOATS ? as_int4(real) : whole;
  if (args.out_type.size < 4) {
    if (args.sums == CELLS) real = convert_float4(whole) * args.scale;
    results = args.sums == FIXED ? (whole + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS
                                 : convert_int4(rint(real));
    results = within(results, args.range.low, args.range.high);
  }
  write_run(out, args.out_type, to, 1, run, results);
}
