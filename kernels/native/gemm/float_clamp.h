// The clamp of a float product.
#pragma once

#include "gemm/product.h"
#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

// `min(max(v, least), greatest)` in fewer steps, for a `v` that is not -0, as no finished sum is.
template <class Floats, class Integers>
class FloatClamp {
 public:
  explicit FloatClamp(const OutputStage& stage)
      : least_(stage.least - Floats{}),
        greatest_(stage.greatest - Floats{}),
        sign_(bit_cast<Integers>(greatest_) & kLowest<s32>) {}

  TRANSOM_INLINE Floats operator()(Floats v) const {
    v = least_ > v ? least_ : v;
    v = greatest_ < v ? greatest_ : v;
    return bit_cast<Floats>(bit_cast<Integers>(v) | sign_);  // a bound of -0 is below +0
  }

 private:
  Floats least_, greatest_;
  Integers sign_;
};

}  // namespace transom::TRANSOM_ISA::gemm
