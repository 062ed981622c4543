// The integral image.
#pragma once

#include "core/kernel.h"
#include "core/target.h"

namespace transom {

// u8 [..., H, W] -> u32 [..., H, W]. A second input, s64 [..., bands, W], holds column sums of rows
// that lie above the image.
class IntegralImage final : public Kernel {
 public:
  explicit IntegralImage(const Target& target) : target_(target) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
};

}  // namespace transom
