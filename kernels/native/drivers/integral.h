// The integral image.
#pragma once

#include "core/kernel.h"
#include "core/target.h"

namespace transom {

// u8 [..., H, W] to u32 or s64. A second input, s64 [..., bands, W], holds column sums of rows
// that lie above the image.
class IntegralImage final : public Kernel {
 public:
  IntegralImage(const Target& target, Type out) : target_(target), out_(out) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  Type out_;
};

}  // namespace transom
