// The output stage in fewer steps, for the biases and shifts of nearly every network.
#pragma once

#include "gemm/exports.h"
#include "lanes/output_stage.h"

namespace transom::TRANSOM_ISA::gemm {

// Whether each shift is to the right, and the biased sum and the zero point shifted left each stay
// within 2^29, so that no step overflows.
TRANSOM_INLINE bool is_ordinary(Index depth, S32 bias, S32 shifts) {
  const Index room = (Index{1} << 29) - 1 - depth * 255 * 255;
  if (room < 0) return false;
  return !any((U32(bias + s32(room)) > u32(2 * room)) | (U32(shifts - 1) > 20));
}

// Half of the last shift's unit, and the zero point in those units.
TRANSOM_INLINE S32 rounding_offsets(S32 shifts, s32 zero_point) {
  return splat(2 * zero_point + 1) << (shifts - 1);
}

#if defined(__AVX2__)

// Products have 64 bits here, and are made for the even lanes only.
TRANSOM_INLINE S32 odd_lanes(S32 values) { return S32(_mm256_movehdup_ps(F32(values))); }
TRANSOM_INLINE __m256i multiply_even(S32 a, S32 b) { return _mm256_mul_epi32(raw(a), raw(b)); }
TRANSOM_INLINE S32 upper_halves(__m256i of_even, __m256i of_odd) {
  return S32(_mm256_blend_epi32(raw(odd_lanes(S32(of_even))), of_odd, 0b10101010));
}

// Scales biased sums and adds the zero point. The product keeps one bit more than the definition's,
// so a single addition does both roundings.
class OrdinaryScale {
 public:
  OrdinaryScale() = default;
  TRANSOM_INLINE OrdinaryScale(S32 multipliers, S32 shifts, s32 zero_point)
      : even_(multipliers),
        odd_(odd_lanes(multipliers)),
        if_positive_(2 * rounding_offsets(shifts, zero_point) + 1),
        if_negative_(if_positive_ - 2),
        shifts_(shifts + 1) {}

  TRANSOM_INLINE S32 apply(S32 sums) const {
    sums <<= 2;
    const S32 value =
        upper_halves(multiply_even(sums, even_), multiply_even(odd_lanes(sums), odd_));
    return (value + (value < 0 ? if_negative_ : if_positive_)) >> shifts_;
  }

 private:
  S32 even_, odd_, if_positive_, if_negative_, shifts_;
};

// Where negative values will be clamped, it does not matter which way their ties go. Then one
// addition to the whole product brings in the bias too.
class ScaleBeforeRelu {
 public:
  ScaleBeforeRelu() = default;
  TRANSOM_INLINE ScaleBeforeRelu(S32 bias, S32 multipliers, S32 shifts, s32 zero_point)
      : even_(multipliers), odd_(odd_lanes(multipliers)), shifts_(shifts - 1) {
    const S32 halves = 2 * rounding_offsets(shifts, zero_point) + 1, unit = splat(1 << 30);
    even_offsets_ = multiply_even(bias, even_) + multiply_even(halves, unit);
    odd_offsets_ = multiply_even(odd_lanes(bias), odd_) + multiply_even(odd_lanes(halves), unit);
  }

  TRANSOM_INLINE S32 apply(S32 sums) const {
    return upper_halves(multiply_even(sums, even_) + even_offsets_,
                        multiply_even(odd_lanes(sums), odd_) + odd_offsets_) >>
           shifts_;
  }

 private:
  S32 even_, odd_, shifts_;
  __m256i even_offsets_, odd_offsets_;
};

#else

// Scales biased sums and adds the zero point.
class OrdinaryScale {
 public:
  OrdinaryScale() = default;
  TRANSOM_INLINE OrdinaryScale(S32 multipliers, S32 shifts, s32 zero_point)
      : multipliers_(multipliers),
        shifts_(shifts),
        offsets_(rounding_offsets(shifts, zero_point)) {}

  TRANSOM_INLINE S32 apply(S32 sums) const {
    const S32 value = multiply_q31(sums, multipliers_);
    return (value + (value >> 31) + offsets_) >> shifts_;
  }

 private:
  S32 multipliers_, shifts_, offsets_;
};

// Where negative values will be clamped, it does not matter which way their ties go.
class ScaleBeforeRelu {
 public:
  ScaleBeforeRelu() = default;
  TRANSOM_INLINE ScaleBeforeRelu(S32 bias, S32 multipliers, S32 shifts, s32 zero_point)
      : bias_(bias),
        multipliers_(multipliers),
        shifts_(shifts),
        offsets_(rounding_offsets(shifts, zero_point)) {}

  TRANSOM_INLINE S32 apply(S32 sums) const {
    return (multiply_q31(sums + bias_, multipliers_) + offsets_) >> shifts_;
  }

 private:
  S32 bias_, multipliers_, shifts_, offsets_;
};

#endif

}  // namespace transom::TRANSOM_ISA::gemm
