// What the methods that finish float sums in their own registers share with finish_floats.cpp.
#pragma once

#include "gemm/product.h"
#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

// Whether outputs and biases are adjacent f32, and no activation follows the clamp.
inline bool has_plain_floats(const Product& product) {
  return product.stage.activation == Activation::kNone && product.stage.type == Type::F32 &&
         product.out.channels.stride == kSize<f32> &&
         (!product.bias || product.bias_stride == kSize<f32>);
}

// `min(max(v, least), greatest)` in fewer steps, for a `v` that is not -0, as no finished sum is.
class FloatClamp {
 public:
  explicit FloatClamp(const OutputStage& stage)
      : least_(splat(stage.least)),
        greatest_(splat(stage.greatest)),
        sign_(bit_cast<S32>(greatest_) & kLowest<s32>) {}

  TRANSOM_INLINE F32 operator()(F32 v) const {
    v = least_ > v ? least_ : v;
    v = greatest_ < v ? greatest_ : v;
    return bit_cast<F32>(bit_cast<S32>(v) | sign_);  // a bound of -0 is below +0
  }

 private:
  F32 least_, greatest_;
  S32 sign_;
};

}  // namespace transom::TRANSOM_ISA::gemm
