// Softmax. Its float is beta, or for bytes 1 / the output's scale; its integers are a `Range`.

#include "arithmetic.cl"
#include "lines.cl"

// Floats and their keys, either way; bytes are their own keys.
INLINE int as_key(Type type, int value) {
  return type.kind == FLOAT ? ordered((int4)value).x : value;
}

// A table entry, or the bits of a float. Halving first keeps the distance finite.
INLINE uint weight(const Lines *args, global const uchar *table, int value, int highest) {
  if (args->types[1].kind != FLOAT) return ELEMENTS(const uint, table)[highest - value];
  return as_uint(exp((0.5f * as_float(value) - 0.5f * as_float(highest)) * args->floats[0] * 2.0f));
}

KERNEL softmax(LINE_PARAMETERS) {
  local long4 keys[GROUP_SIZE], sums[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Line line = find_line(&args);
  const Type type = args.types[1];
  const bool floats = type.kind == FLOAT;

  int key = INT_MIN;
  FOR_OWN_POSITIONS(i, line) key = max(key, as_key(type, read_line(&args, x, line, i)));
  const int highest = as_key(type, (int)team_tally(keys, line.team, HIGHEST, (long4)key).x);

  const Tally tally = floats ? FLOAT_SUM : INTEGER_SUM;
  long sum = 0;
  FOR_OWN_POSITIONS(i, line) {
    const uint own = weight(&args, table, read_line(&args, x, line, i), highest);
    sum = add_to_tally(tally, (long4)sum, (long4)own).x;
  }
  sum = team_tally(sums, line.team, tally, (long4)sum).x;

  const float factor =
      floats ? 1.0f / as_float((uint)sum) : exact_quotient(args.floats[0], convert_float(sum));
  const Range range = {args.integers[0], args.integers[1], args.integers[2]};
  FOR_OWN_POSITIONS(i, line) {
    const uint own = weight(&args, table, read_line(&args, x, line, i), highest);
    const int steps = convert_int_sat_rte(convert_float(own) * factor);
    write_line(&args, out, line, i,
               floats ? as_int(as_float(own) * factor) : place((int4)steps, range).x);
  }
  leave_together();
}
