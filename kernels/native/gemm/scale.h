// The arithmetic of the output stages, as ops/linalg/output_stage.py defines it: in general, and in
// fewer steps for the ordinary biases and scales of nearly every network.
#pragma once

#include "gemm/product.h"
#include "lanes/output_stage.h"

namespace transom::TRANSOM_ISA::gemm {

// The bias and the entries of `OutputStage` for one vector of channels.
struct Channels {
  S32 bias, factors, terms;
};

// Whether every sum of the product, with these biases, has a magnitude of at most `limit`.
TRANSOM_INLINE bool stays_within(Index limit, const Product& product, S32 bias) {
  const Index room = limit - product.b.matrix.depth.size * 255 * 255;
  return room >= 0 && !any(U32(bias + s32(room)) > u32(2 * room));
}

// Whether no step of the short arithmetic can overflow. In floats the biased sum must fit 32 bits
// and the result 30. Otherwise each shift must be to the right, and the biased sum and the zero
// point shifted left must each stay within 2^29.
TRANSOM_INLINE bool is_ordinary(const Product& product, const Channels& channels) {
  if (!product.stage.in_floats) {
    return stays_within((1 << 29) - 1, product, channels.bias) &&
           !any(U32(channels.terms - 1) > 20);
  }
  const auto magnitude = [](S32 bits) { return bit_cast<F32>(bits & kHighest<s32>); };
  const F32 total = magnitude(bit_cast<S32>(to_float(channels.bias))) +
                    f32(product.b.matrix.depth.size * 255 * 255);
  const F32 result = total * bit_cast<F32>(channels.factors) + magnitude(channels.terms);
  return stays_within(kHighest<s32>, product, channels.bias) && !any(result > 0x1p29f);
}

TRANSOM_INLINE F32 scale_in_floats(F32 totals, const Channels& channels) {
  return totals * bit_cast<F32>(channels.factors) + bit_cast<F32>(channels.terms);
}

// The float nearest to `sums + bias`, which may need 33 bits. Both parts convert exactly.
TRANSOM_INLINE F32 float_totals(S32 sums, S32 bias) {
  return to_float((sums >> 8) + (bias >> 8)) * 256 + to_float((sums & 255) + (bias & 255));
}

// Any stage, from sums without the bias to steps from the zero point.
TRANSOM_INLINE S32 scale_in_general(bool in_floats, S32 sums, const Channels& channels) {
  if (in_floats) return round_to_int(scale_in_floats(float_totals(sums, channels.bias), channels));
  return rescale(sums, channels.bias, channels.factors, channels.terms);
}

// Clamping first keeps the sum from overflowing. Steps past 255 are out of any byte's range.
TRANSOM_INLINE S32 add_zero_point(S32 steps, s32 zero_point) {
  return clamp(steps, splat(-255), splat(255)) + zero_point;
}

// An ordinary stage in floats, from biased sums to stored values.
TRANSOM_INLINE S32 round_in_floats(S32 totals, const Channels& channels, s32 zero_point) {
  return round_small(scale_in_floats(to_float(totals), channels)) + zero_point;
}

// Where signed bytes are made as unsigned ones and then flipped, this is what they are raised by.
TRANSOM_INLINE s32 lift_of(const OutputStage& stage) { return stage.low < 0 ? 128 : 0; }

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
