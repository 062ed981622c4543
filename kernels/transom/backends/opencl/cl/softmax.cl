// Softmax of a dense [outer, length, inner] tensor. A team shares each line; its size follows from
// the length alone, and so does the order of a float sum.

#include "arithmetic.cl"
#include "quads.cl"
#include "tally.cl"

typedef struct {
  uint groups;
  Type type;
  uint lines;
  uint length;
  Divisor inner;
  uint along_rows;
  uint team_bits;
  uint x_offset;
  uint out_offset;
  float factor;  // beta for floats, and else 1 / the output's scale
  Range range;
} Softmax;

// Floats and their keys, either way; bytes are their own keys.
INLINE int as_key(Type type, int value) {
  return type.kind == FLOAT ? ordered((int4)value).x : value;
}

// A table entry, or the bits of a float. Halving first keeps the distance finite.
INLINE uint weight(const Softmax *args, global const uint *table, int value, int highest) {
  if (args->type.kind != FLOAT) return table[highest - value];
  return as_uint(exp((0.5f * as_float(value) - 0.5f * as_float(highest)) * args->factor * 2.0f));
}

KERNEL softmax(global uchar *out, global const uchar *x, global const uint *table,
               const Softmax args) {
  local long4 keys[GROUP_SIZE], sums[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Team team = find_team(args.team_bits, args.along_rows);
  const uint length = team.number < args.lines ? args.length : 0, step = args.inner.value;
  uint outer = team.number;
  const uint inner = split(&outer, args.inner), first = outer * args.length * step + inner;
  const uint from = args.x_offset + first;
  const bool floats = args.type.kind == FLOAT;

  int key = INT_MIN;
  for (uint i = team.member; i < length; i += team.size) {
    key = max(key, as_key(args.type, read_one(x, args.type, from + i * step)));
  }
  const int highest = as_key(args.type, (int)team_tally(keys, team, HIGHEST, (long4)key).x);

  const Tally tally = floats ? FLOAT_SUM : INTEGER_SUM;
  long sum = 0;
  for (uint i = team.member; i < length; i += team.size) {
    const uint own = weight(&args, table, read_one(x, args.type, from + i * step), highest);
    sum = add_to_tally(tally, (long4)sum, (long4)own).x;
  }
  sum = team_tally(sums, team, tally, (long4)sum).x;

  const float factor =
      floats ? 1.0f / as_float((uint)sum) : exact_quotient(args.factor, convert_float(sum));
  for (uint i = team.member; i < length; i += team.size) {
    const uint own = weight(&args, table, read_one(x, args.type, from + i * step), highest);
    const int steps = convert_int_sat_rte(convert_float(own) * factor);
    const int result = floats ? as_int(as_float(own) * factor) : place((int4)steps, args.range).x;
    store_bits(out, args.type.size, args.out_offset + first + i * step, result);
  }
  leave_together();
}
