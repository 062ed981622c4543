// The scalar rules that several kernels share, four elements at a time.

#include "common.cl"

// Signed overflow is undefined in OpenCL C, so what must wrap is computed unsigned.
INLINE int4 wrapping_add(int4 a, int4 b) { return as_int4(as_uint4(a) + as_uint4(b)); }
INLINE int4 wrapping_subtract(int4 a, int4 b) { return as_int4(as_uint4(a) - as_uint4(b)); }
INLINE int4 wrapping_multiply(int4 a, int4 b) { return as_int4(as_uint4(a) * as_uint4(b)); }

// The bits of floats as integers in the same order, with -0 below +0. It is its own inverse.
INLINE int4 ordered(int4 bits) { return bits ^ ((bits >> 31) & INT_MAX); }
INLINE int4 is_nan(int4 bits) { return (bits & INT_MAX) > 0x7f800000; }
INLINE int4 ordered_nan_last(int4 bits) {
  return select(ordered(bits), (int4)INT_MAX, is_nan(bits));
}
INLINE int4 unsigned_zeros(int4 bits) { return select(bits, (int4)0, bits == INT_MIN); }

// The same for the bits of doubles.
INLINE long4 ordered_longs(long4 bits) { return bits ^ ((bits >> 63) & LONG_MAX); }
INLINE long4 are_nans(long4 bits) { return (bits & LONG_MAX) > 0x7ff0000000000000L; }

// The smaller or larger of two floats. A NaN wins, and -0 is below +0.
INLINE float4 extreme(float4 a, float4 b, bool largest) {
  const int4 x = ordered(as_int4(a)), y = ordered(as_int4(b));
  const float4 chosen = as_float4(ordered(largest ? max(x, y) : min(x, y)));
  return select(chosen, (float4)NAN, is_nan(as_int4(a)) | is_nan(as_int4(b)));
}

INLINE float4 clamp_floats(float4 values, float low, float high) {
  return extreme(extreme(values, (float4)low, true), (float4)high, false);
}

// A key and a position in one number. The largest has the largest key, and of those comes first.
INLINE long4 rank_by(int4 keys, uint4 positions) { return upsample(keys, ~positions); }
INLINE int key_of(long rank) { return (int)(rank >> 32); }
INLINE uint position_of(long rank) { return ~(uint)rank; }

// The fixed-point output stage, up to the zero point. A positive shift is to the right.
INLINE int4 rescale(int4 sums, int4 bias, int4 multipliers, int4 shifts) {
  long4 totals = convert_long4(sums) + convert_long4(bias);
  if (any(shifts < 0)) {
    const long4 factors = (long4)1 << convert_long4(max(-shifts, (int4)0));
    const int4 raised = convert_int4_sat(convert_long4(convert_int4_sat(totals)) * factors);
    totals = select(totals, convert_long4(raised), factors > 1);
  }
  const long4 scaled = (totals * convert_long4(multipliers) + (1L << 30)) >> 31;
  // Below 2^32, so that only the rounding bit needs care.
  const uint4 size = convert_uint4(abs(scaled)), right = as_uint4(shifts - 1);
  const uint4 halves = select(size >> right, (uint4)0, shifts > 32);
  const uint4 rounded = select(size, halves - (halves >> 1), shifts > 0);
  const int4 steps = as_int4(min(rounded, (uint4)INT_MAX));
  return select(steps, -steps, convert_int4(scaled < 0));
}

// Stored values of a quantized output.
typedef struct {
  int zero_point;
  int low;
  int high;
} Range;

INLINE int4 within(int4 values, int low, int high) { return clamp(values, (int4)low, (int4)high); }

// Clamps before adding the zero point, which then cannot overflow.
INLINE int4 place(int4 steps, Range range) {
  const int zero = range.zero_point;
  return within(steps, range.low - zero, range.high - zero) + zero;
}

// a / b for positive normal floats, correctly rounded, which OpenCL's own division need not be.
INLINE float exact_quotient(float a, float b) {
  const ulong top = (ulong)((as_uint(a) & 0x7fffff) | 0x800000) << 27;
  const uint bottom = (as_uint(b) & 0x7fffff) | 0x800000, whole = (uint)(top / bottom);
  const uint inexact = top != (ulong)whole * bottom;  // breaks what would look like a tie
  return ldexp(convert_float(whole | inexact), (as_int(a) >> 23) - (as_int(b) >> 23) - 27);
}
