// Layer, RMS and L2 normalization along one axis. `Normalize.constants` lists the constants.

#include "lines.cl"

INLINE float4 scaled(const Lines *args, global const uchar *x, Line line, uint4 at, float scale) {
  return as_float4(read_line(args, x, line, at)) * scale;
}

INLINE float4 term(float4 values, float mean, bool squares) {
  return squares ? (values - mean) * (values - mean) : values;
}

KERNEL normalize_lines(LINE_PARAMETERS) {
  local float shared[GROUP_SIZE];
  local int steps;  // 4 if any of the group's lines fails, and starts again with smaller values
  if (group_index() >= args.groups) return;
  const Line line = find_line(&args);
  if (lane_index() == 0) steps = 2;
  float scale = 1.0f, added = args.floats[2], least = args.floats[3], mean = 0.0f, factor;
  // Even steps find the mean. One sum serves both kinds, since PoCL is slow to compile barriers.
  const int stride = args.integers[0] ? 1 : 2;
  int nth = stride - 1;
  do {
    float sum;
    SUM_LINE(sum, &args, line, shared, at, term(scaled(&args, x, line, at, scale), mean, nth & 1));
    const float variance = fmax(quotient(sum, args.floats[1]) + added, least);
    factor = quotient(1.0f, square_root(variance)) + (sum - sum);
    mean = nth & 1 ? mean : quotient(sum, args.floats[0]);
    if (nth == 1 && isnan(factor)) {
      scale = args.floats[4], added = args.floats[5], least = args.floats[6];
      atomic_max(&steps, 4);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  } while ((nth += stride) < steps);
  FOR_OWN_POSITIONS(at, line) {
    float4 values = (scaled(&args, x, line, at, scale) - mean) * factor;
    if (args.types[2].size) values *= as_float4(read_shared(&args, 2, second, at));
    if (args.types[3].size) values += as_float4(read_shared(&args, 3, third, at));
    write_line(&args, out, line, at, as_int4(values));
  }
  leave_together();
}
