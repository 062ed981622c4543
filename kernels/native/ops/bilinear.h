// The blend of four pixels, as resize defines it.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// The blend of floats that are not all finite, or that rounding has taken past the largest.
[[gnu::cold, gnu::noinline]] inline F32 blend_extremes(F32 upper_left, F32 upper_right,
                                                       F32 lower_left, F32 lower_right, F32 right,
                                                       F32 lower) {
  F32 bound{};
  const auto term = [&](F32 value, F32 weight) {
    value = weight == 0 ? splat(-0.0f) : value;
    bound = max(bound, max(value, -value));
    return value * weight;
  };
  const F32 left = 1 - right, upper = 1 - lower;
  const F32 sum = term(upper_left, upper * left) + term(upper_right, upper * right) +
                  term(lower_left, lower * left) + term(lower_right, lower * right);
  return clamp(sum, -bound, bound);
}

// The defined blend of elements of type T.
template <class T>
TRANSOM_INLINE F32 bilinear(F32 upper_left, F32 upper_right, F32 lower_left, F32 lower_right,
                            F32 right, F32 lower) {
  const F32 left = 1 - right, upper = 1 - lower;
  const F32 sum = upper_left * (upper * left) + upper_right * (upper * right) +
                  lower_left * (lower * left) + lower_right * (lower * right);
  if constexpr (kIsFloat<T>) {
    if (const auto is_wild = sum - sum != 0; any(is_wild)) [[unlikely]] {
      return is_wild
                 ? blend_extremes(upper_left, upper_right, lower_left, lower_right, right, lower)
                 : sum;
    }
  }
  return sum;
}

}  // namespace transom::TRANSOM_ISA
