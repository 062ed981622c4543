// From the sums of a product or a convolution to its outputs, four columns at a time.

#include "arithmetic.cl"
#include "quads.cl"

typedef enum { SUMS, FIXED_POINT, IN_FLOATS } Ending;

typedef struct {
  Ending ending;
  Type out;
  uint has_bias;
  uint half_bias;
  uint bias_offset;
  uint per_column;  // `factors` has an entry for each column, and not one for all
  Range range;
  float low;
  float high;
} Finish;

typedef struct {
  int4 bias;
  int4 factors;  // multipliers, or the bits of scales
  int4 terms;    // shifts, or the bits of offsets
} Columns;

// `factors` holds pairs of a factor and a term.
INLINE Columns load_columns(const Finish *finish, global const int *bias, global const int *factors,
                            uint column, uint length) {
  Columns columns = {(int4)0, (int4)0, (int4)0};
  const uint4 at = run_offsets(column, 1, length);
  if (finish->half_bias) {
    columns.bias =
        as_int4(from_halves(pack_shorts(GATHER(ushort, bias, finish->bias_offset + at))));
  } else if (finish->has_bias) {
    columns.bias = as_int4(GATHER(uint, bias, finish->bias_offset + at));
  }
  if (finish->ending != SUMS) {
    columns.factors = as_int4(GATHER(uint, factors, 2 * at * finish->per_column));
    columns.terms = as_int4(GATHER(uint, factors + 1, 2 * at * finish->per_column));
  }
  return columns;
}

// The float nearest to `sums + bias`, which may need 33 bits. Both parts convert exactly.
INLINE float4 float_totals(int4 sums, int4 bias) {
  return convert_float4((sums >> 8) + (bias >> 8)) * 256 +
         convert_float4((sums & 255) + (bias & 255));
}

INLINE int4 finish_integers(const Finish *finish, const Columns *columns, int4 sums) {
  if (finish->ending == SUMS) return finish->has_bias ? add_sat(sums, columns->bias) : sums;
  if (finish->ending == FIXED_POINT) {
    return place(rescale(sums, columns->bias, columns->factors, columns->terms), finish->range);
  }
  const float4 values =
      float_totals(sums, columns->bias) * as_float4(columns->factors) + as_float4(columns->terms);
  if (finish->out.kind == FLOAT) return as_int4(values);
  return place(convert_int4(rint(clamp(values, -256.0f, 256.0f))), finish->range);
}

// Finishes `length` sums of integers, and stores them from element `at` on.
INLINE void store_integers(const Finish *finish, const Columns *columns, int4 sums,
                           global uchar *out, uint at, uint length) {
  if (finish->out.size < 8) {
    write_run(out, finish->out, at, 1, length, finish_integers(finish, columns, sums));
    return;
  }
  const long4 totals = convert_long4(sums) + convert_long4(columns->bias);
  global long *to = (global long *)out + at;
  to[0] = totals.x;
  if (length > 1) to[1] = totals.y;
  if (length > 2) to[2] = totals.z;
  if (length > 3) to[3] = totals.w;
}

INLINE int4 finish_floats(const Finish *finish, const Columns *columns, float4 sums) {
  return as_int4(clamp_floats(sums + as_float4(columns->bias), finish->low, finish->high));
}
