// Softmax. `Softmax.constants` lists the constants. A NaN reaches the sum, and so every result.

#include "lines.cl"

// The largest element: an integer, or the bits of a float.
INLINE int highest_of(const Lines *args, global const uchar *x, Line line, local long *shared) {
  const bool floats = args->types[1].kind == FLOAT;
  int4 keys = INT_MIN;
  FOR_OWN_POSITIONS(at, line) {
    const int4 values = read_line(args, x, line, at);
    keys = max(keys, floats ? ordered(values) : values);
  }
  const int own = max(max(keys.x, keys.y), max(keys.z, keys.w));
  const int key = (int)team_tally(shared, line.team, true, own);
  return floats ? ordered((int4)key).x : key;
}

INLINE float4 scores(const Lines *args, global const uchar *x, Line line, uint4 at, float highest) {
  const float before = args->floats[0], after = args->floats[1];
  return (as_float4(read_line(args, x, line, at)) * before - highest * before) * after;
}

INLINE void of_floats(const Lines *args, bool is_log, global const uchar *x, global uchar *out,
                      local long *keys, local float *sums) {
  const Line line = find_line(args);
  const float highest = as_float(unsigned_zeros((int4)highest_of(args, x, line, keys)).x);
  float sum;
  SUM_LINE(sum, args, line, sums, at, exp_of_negative4(scores(args, x, line, at, highest)));
  const float by = is_log ? log4((float4)sum).x : quotient(1.0f, sum);
  FOR_OWN_POSITIONS(at, line) {
    const float4 t = scores(args, x, line, at, highest);
    write_line(args, out, line, at, as_int4(is_log ? t - by : exp_of_negative4(t) * by));
  }
  leave_together();
}

KERNEL softmax(LINE_PARAMETERS) {
  local long keys[GROUP_SIZE];
  local float sums[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  of_floats(&args, false, x, out, keys, sums);
}

KERNEL log_softmax(LINE_PARAMETERS) {
  local long keys[GROUP_SIZE];
  local float sums[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  of_floats(&args, true, x, out, keys, sums);
}

KERNEL quantized_softmax(LINE_PARAMETERS) {
  local long shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Line line = find_line(&args);
  const int highest = highest_of(&args, x, line, shared);
  long4 sums = 0;
  FOR_OWN_POSITIONS(at, line) {
    const uint4 weights = gather(table, 4, as_uint4(highest - read_line(&args, x, line, at)));
    sums += convert_long4(select((uint4)0, weights, at < line.length));
  }
  const long sum = team_tally(shared, line.team, false, sums.x + sums.y + sums.z + sums.w);
  const float factor = exact_quotient(args.floats[0], convert_float(sum));
  const Range range = {args.integers[0], args.integers[1], args.integers[2]};
  FOR_OWN_POSITIONS(at, line) {
    const uint4 weights = gather(table, 4, as_uint4(highest - read_line(&args, x, line, at)));
    const int4 steps = convert_int4_sat_rte(convert_float4(weights) * factor);
    write_line(&args, out, line, at, place(steps, range));
  }
  leave_together();
}
