// Element-wise kernels, for any strides and any broadcasting.
#pragma once

#include "core/kernel.h"
#include "drivers/rows.h"

namespace transom {

class Map final : public Kernel {
 public:
  Map(const Target& target, const RowOperation& operation)
      : target_(target), operation_(operation) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  RowOperation operation_;
};

}  // namespace transom
