// What the functions that expr/opencl.py writes may use.

#include "arithmetic.cl"

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// A formula's parameters, each as two words.
typedef struct {
  uint floats[16];
  uint integers[16];
} Parameters;

INLINE int rescale_one(int sum, int bias, int multiplier, int shift) {
  return rescale((int4)sum, (int4)bias, (int4)multiplier, (int4)shift).x;
}

// a / b, correctly rounded, which OpenCL's own division need not be.
INLINE float quotient(float a, float b) {
#ifdef EXACT_DIVISION
  return a / b;
#else
  if (a == 0 || b == 0 || !isfinite(a) || !isfinite(b)) {
    const float reciprocal = b == 0 ? INFINITY : isinf(b) ? 0.0f : 1.0f;
    return a * (isnan(b) ? b : copysign(reciprocal, b));
  }
  int a_exponent, b_exponent;
  const ulong top = (ulong)ldexp(frexp(fabs(a), &a_exponent), 24) << 27;
  const uint bottom = (uint)ldexp(frexp(fabs(b), &b_exponent), 24);
  // The last bit records a remainder, which breaks what would look like a tie.
  const uint whole = (uint)(top / bottom) | (top % bottom != 0);
  const int exponent = a_exponent - b_exponent - 27;
  // A subnormal result keeps fewer than 24 bits.
  const int dropped = min(max(8 - (int)clz(whole), -149 - exponent), 31);
  const uint kept = (whole + (1u << (dropped - 1)) - 1 + (whole >> dropped & 1)) >> dropped;
  return copysign(ldexp((float)kept, exponent + dropped), as_float(as_int(a) ^ as_int(b)));
#endif
}
