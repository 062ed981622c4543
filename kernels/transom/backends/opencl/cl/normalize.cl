// Layer, RMS and L2 normalization along one axis. `Normalize.constants` lists the constants.

#include "lines.cl"

INLINE float4 centred(const Lines *args, global const uchar *x, Line line, uint4 at, float mean) {
  return as_float4(read_line(args, x, line, at)) - mean;
}

INLINE float4 squared(float4 values) { return values * values; }

KERNEL normalize_lines(LINE_PARAMETERS) {
  local float shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Line line = find_line(&args);
  float sum = 0.0f, squares;
  if (args.integers[0]) SUM_LINE(sum, &args, line, shared, at, centred(&args, x, line, at, 0.0f));
  const float mean = quotient(sum, args.floats[0]);
  SUM_LINE(squares, &args, line, shared, at, squared(centred(&args, x, line, at, mean)));
  const float variance = fmax(quotient(squares, args.floats[1]) + args.floats[2], args.floats[3]);
  const float factor = quotient(1.0f, square_root(variance)) + (squares - squares);
  FOR_OWN_POSITIONS(at, line) {
    float4 values = centred(&args, x, line, at, mean) * factor;
    if (args.types[2].size) values *= as_float4(read_shared(&args, 2, second, at));
    if (args.types[3].size) values += as_float4(read_shared(&args, 3, third, at));
    write_line(&args, out, line, at, as_int4(values));
  }
  leave_together();
}
