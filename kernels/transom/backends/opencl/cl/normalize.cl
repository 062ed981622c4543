// Layer, RMS and L2 normalization along one axis. `Normalize.constants` lists the constants.

#include "lines.cl"

INLINE float4 scaled(const Lines *args, global const uchar *x, Line line, uint4 at, float scale) {
  return as_float4(read_line(args, x, line, at)) * scale;
}

INLINE float4 squared(float4 values) { return values * values; }

KERNEL normalize_lines(LINE_PARAMETERS) {
  local float shared[GROUP_SIZE];
  local int passes;  // 2 if any of the group's lines fails, and starts again with smaller values
  if (group_index() >= args.groups) return;
  const Line line = find_line(&args);
  if (lane_index() == 0) passes = 1;
  float scale = 1.0f, added = args.floats[2], least = args.floats[3], mean, factor;
  int pass = 0;
  do {
    float sum = 0.0f, squares;
    if (args.integers[0]) SUM_LINE(sum, &args, line, shared, at, scaled(&args, x, line, at, scale));
    mean = quotient(sum, args.floats[0]);
    SUM_LINE(squares, &args, line, shared, at, squared(scaled(&args, x, line, at, scale) - mean));
    const float variance = fmax(quotient(squares, args.floats[1]) + added, least);
    factor = quotient(1.0f, square_root(variance)) + (squares - squares);
    if (pass == 0 && isnan(factor)) {
      scale = args.floats[4], added = args.floats[5], least = args.floats[6];
      atomic_max(&passes, 2);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  } while (++pass < passes);
  FOR_OWN_POSITIONS(at, line) {
    float4 values = (scaled(&args, x, line, at, scale) - mean) * factor;
    if (args.types[2].size) values *= as_float4(read_shared(&args, 2, second, at));
    if (args.types[3].size) values += as_float4(read_shared(&args, 3, third, at));
    write_line(&args, out, line, at, as_int4(values));
  }
  leave_together();
}
