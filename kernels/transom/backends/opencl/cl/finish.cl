// From the sums of a product or a convolution to its outputs, four columns at a time.

#include "arithmetic.cl"
#include "quads.cl"

typedef enum { SUMS, SCALED, REQUANTIZED } Ending;

typedef struct {
  Ending ending;
  Type out;
  uint has_bias;
  uint bias_offset;
  uint per_column;  // `factors` has an entry for each column, and not one for all
  Range range;
  float low;
  float high;
} Finish;

typedef struct {
  int4 bias;
  int4 factors;  // multipliers, or the bits of scales
  int4 shifts;
} Columns;

// `factors` holds pairs of a factor and a shift.
INLINE Columns load_columns(const Finish *finish, global const int *bias, global const int *factors,
                            uint column, uint length) {
  Columns columns = {(int4)0, (int4)0, (int4)0};
  const uint4 at = run_offsets(column, 1, length);
  if (finish->has_bias) columns.bias = as_int4(GATHER(uint, bias + finish->bias_offset, at));
  if (finish->ending != SUMS) {
    columns.factors = as_int4(GATHER(uint, factors, 2 * at * finish->per_column));
    columns.shifts = as_int4(GATHER(uint, factors + 1, 2 * at * finish->per_column));
  }
  return columns;
}

INLINE int4 finish_integers(const Finish *finish, const Columns *columns, int4 sums) {
  if (finish->has_bias) sums = add_sat(sums, columns->bias);
  if (finish->ending == SUMS) return sums;
  if (finish->ending == SCALED) return as_int4(convert_float4(sums) * as_float4(columns->factors));
  return place(rescale(sums, columns->factors, columns->shifts), finish->range);
}

INLINE int4 finish_floats(const Finish *finish, const Columns *columns, float4 sums) {
  return as_int4(clamp_floats(sums + as_float4(columns->bias), finish->low, finish->high));
}
