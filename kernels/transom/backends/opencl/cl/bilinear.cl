// The blend of four pixels, as resize defines it.

#include "common.cl"

INLINE float4 weigh(const float4 *values, float4 weights) {
  return values[0] * weights.x + values[1] * weights.y + values[2] * weights.z +
         values[3] * weights.w;
}

// The blend of floats that are not all finite, or that rounding has taken past the largest.
INLINE float4 blend_extremes(float4 *values, float4 weights) {
  if (weights.x == 0) values[0] = -0.0f;
  if (weights.y == 0) values[1] = -0.0f;
  if (weights.z == 0) values[2] = -0.0f;
  if (weights.w == 0) values[3] = -0.0f;
  const float4 sum = weigh(values, weights);
  const float4 bound =
      fmax(fmax(fabs(values[0]), fabs(values[1])), fmax(fabs(values[2]), fabs(values[3])));
  return select(sum, copysign(bound, sum), fabs(sum) > bound);
}

// Of the upper left, upper right, lower left and lower right values, which it may change.
INLINE float4 bilinear(float4 *values, float right, float down) {
  const float left = 1.0f - right, up = 1.0f - down;
  const float4 weights = (float4)(up * left, up * right, down * left, down * right);
  const float4 v = weigh(values, weights);
  return all(isfinite(v)) ? v : select(blend_extremes(values, weights), v, isfinite(v));
}
