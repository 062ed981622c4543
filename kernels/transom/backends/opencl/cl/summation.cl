// The order of a float sum or product, which ops/summation.py defines.
//
// In a long block, each of the 32 partial sums has a lane of a member to itself, and the members
// then fold in halves. For a short block that whole order is a fold in halves, so a smaller team
// will do: each member takes terms that lie a team apart, and folds them in halves first.

#include "expr.cl"
#include "orders.cl"

#define SHORT_BLOCK (2 * PARTIALS)

#if FLOAT_TOTALS == 64
typedef double Total;
typedef double4 Totals;
#else
typedef float Total;
typedef float4 Totals;
#endif

#if defined(FLUSHES_SUBNORMALS) && FLOAT_TOTALS != 64
// The bits of a magnitude, as a whole number and the power of two that it counts.
INLINE uint significand_of(uint size, int *exponent) {
  const uint field = max(size >> 23, 1u);
  *exponent += (int)field - 150;
  return size - ((field - 1) << 23);
}

// a * b in integers. A quantized product can pass through the subnormals and come back.
INLINE float soft_product(float a, float b) {
  const uint x = as_uint(a) & INT_MAX, y = as_uint(b) & INT_MAX;
  const uint sign_bit = (as_uint(a) ^ as_uint(b)) & 0x80000000;
  if (max(x, y) >= 0x7f800000) return min(x, y) == 0 ? NAN : as_float(sign_bit | max(x, y));
  if (min(x, y) == 0) return as_float(sign_bit);
  int exponent = 0;
  const ulong first = significand_of(x, &exponent),
              whole = first * significand_of(y, &exponent) * 2;
  const int dropped = min(max(40 - (int)clz(whole), -148 - exponent), 63);
  const ulong kept = (whole + (1UL << (dropped - 1)) - 1 + (whole >> dropped & 1)) >> dropped;
  const long field = max(exponent + dropped + 148, 0);  // the leading one adds 1 to it
  return as_float(sign_bit | (uint)min((field << 23) + (long)kept, 0x7f800000L));
}

INLINE Totals product(Totals a, Totals b) {
  return (Totals)(soft_product(a.x, b.x), soft_product(a.y, b.y), soft_product(a.z, b.z),
                  soft_product(a.w, b.w));
}
#else
INLINE Totals product(Totals a, Totals b) { return a * b; }
#endif

INLINE Totals combine(bool multiplies, Totals a, Totals b) {
  return multiplies ? product(a, b) : a + b;
}

// Totals that are combined in pairs as they come. It holds one for each set bit of `count`.
typedef struct {
  uint count;
  Total held[20];
} Pairs;

INLINE void push_pair(Pairs *pairs, bool multiplies, Total total) {
  uint level = 0;
  for (; pairs->count >> level & 1; ++level)
    total = combine(multiplies, (Totals)pairs->held[level], (Totals)total).x;
  pairs->held[level] = total;
  ++pairs->count;
}

INLINE Total total_of_pairs(const Pairs *pairs, bool multiplies) {
  Total total = multiplies ? 1.0f : 0.0f;
  for (uint level = 0; pairs->count >> level; ++level) {
    if (pairs->count >> level & 1)
      total = combine(multiplies, (Totals)pairs->held[level], (Totals)total).x;
  }
  return total;
}
