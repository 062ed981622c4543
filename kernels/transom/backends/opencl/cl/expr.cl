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

// A GPU has no vectors of bytes, so the next few functions work on whole words of them.

#define TOP_BITS 0x80808080u

// Each byte's carry is kept out of the next.
INLINE uint4 add_bytes(uint4 a, uint4 b) {
  return ((a & ~TOP_BITS) + (b & ~TOP_BITS)) ^ ((a ^ b) & TOP_BITS);
}

INLINE uint4 add_saturated_bytes(uint4 a, uint4 b) {
  const uint4 sums = add_bytes(a, b), carries = ((a & b) | ((a | b) & ~sums)) & TOP_BITS;
  return sums | (carries >> 7) * 0xffu;
}

// A mask leaves each byte among the bits of a float whose last place it then counts in.
INLINE float4 word_to_floats(uint word, float offset) {
  const float4 bases = (float4)(0x1p23f, 0x1p15f, 0x1p23f, 0x1p15f);
  const uint4 masks = (uint4)(0xff, 0xff00, 0xff, 0xff00);
  const uint4 bytes = (uint4)(word, word, word >> 16, word >> 16) & masks;
  return as_float4(bytes | as_uint4(bases)) - (bases + offset);
}

INLINE float16 bytes_to_floats(uint4 bytes, bool is_signed) {
  const uint4 words = bytes ^ (is_signed ? TOP_BITS : 0u);
  const float offset = is_signed ? 128 : 0;
  return (float16)(word_to_floats(words.x, offset), word_to_floats(words.y, offset),
                   word_to_floats(words.z, offset), word_to_floats(words.w, offset));
}

// Rounded to even and saturated.
INLINE uint round_to_word(float4 values, bool is_signed) {
#ifdef PTX_PACKING  // faster than what NVIDIA's compiler makes of the portable form
#define PACK_ROUNDED(type)                               \
  __asm__(                                               \
      "{ .reg .s32 x, y, z, w, upper;"                   \
      "cvt.rni.s32.f32 x, %1; cvt.rni.s32.f32 y, %2;"    \
      "cvt.rni.s32.f32 z, %3; cvt.rni.s32.f32 w, %4;"    \
      "cvt.pack.sat." type                               \
      ".s32.b32 upper, w, z, 0;"                         \
      "cvt.pack.sat." type ".s32.b32 %0, y, x, upper; }" \
      : "=r"(word)                                       \
      : "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w))
  uint word;
  if (is_signed) {
    PACK_ROUNDED("s8");
  } else {
    PACK_ROUNDED("u8");
  }
  return word;
#else
  const float4 low = is_signed ? -128.0f : 0.0f;
  const float4 whole = fmin(fmax(values, low), low + 255.0f) + 0x1.8p23f;
  return as_uint(convert_uchar4(as_uint4(whole)));
#endif
}

INLINE uint4 round_to_bytes(float16 values, bool is_signed) {
  return (uint4)(round_to_word(values.s0123, is_signed), round_to_word(values.s4567, is_signed),
                 round_to_word(values.s89ab, is_signed), round_to_word(values.scdef, is_signed));
}

// The bits of floats as integers of type I that have the same order, with -0 below +0.
#define ORDERED(I, x, largest) (as_##I(x) ^ ((as_##I(x) < 0) & (I)(largest)))

#ifdef FLUSHES_SUBNORMALS
#define SIGNED_SIZE(I, x) select(as_##I(x) & INT_MAX, -(as_##I(x) & INT_MAX), as_##I(x))
#define COMPARE(I, a, op, b) ((SIGNED_SIZE(I, a) op SIGNED_SIZE(I, b)) & isordered(a, b))
#else
#define COMPARE(I, a, op, b) ((a)op(b))
#endif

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

// Likewise.
INLINE float square_root(float a) {
#ifdef EXACT_DIVISION
  return sqrt(a);
#else
  if (!(a > 0) || isinf(a)) return a < 0 ? NAN : a;
  int exponent;
  const float fraction = frexp(a, &exponent);
  const ulong square = (ulong)ldexp(fraction, 52 - (exponent & 1));
  ulong root = (ulong)sqrt((float)square);
  root = (root + square / root) / 2;
  root -= root * root > square;
  return ldexp((float)(uint)(2 * root | (root * root != square)),
               (exponent + (exponent & 1)) / 2 - 27);
#endif
}

// a + b, and in `*error` what rounding it lost.
INLINE float two_sum(float a, float b, float *error) {
  const float sum = a + b, from_b = sum - a;
  *error = (a - (sum - from_b)) + (b - from_b);
  return sum;
}

// a * b + c, rounded once. Without the instruction, no partial product may leave the normal range,
// as none does in a quantized sum with moderate scales.
INLINE float fused(float a, float b, float c) {
#ifdef FUSED_MULTIPLY_ADD
  return fma(a, b, c);
#else
  // Halves of 12 bits multiply exactly, which gives the product's own error.
  const float a_head = as_float(as_uint(a) & 0xfffff000), a_tail = a - a_head;
  const float b_head = as_float(as_uint(b) & 0xfffff000), b_tail = b - b_head;
  const float product = a * b;
  const float lost =
      a_head * b_head - product + a_head * b_tail + a_tail * b_head + a_tail * b_tail;
  float sum_error, rest_error;
  const float sum = two_sum(c, product, &sum_error);
  int rest = as_int(two_sum(sum_error, lost, &rest_error));
  // Rounding the small terms to odd keeps them from faking a tie.
  if (rest_error != 0 && !(rest & 1)) rest += (rest ^ as_int(rest_error)) < 0 ? -1 : 1;
  return sum + as_float(rest);
#endif
}
