// Continuing a tensor past its ends with its own elements.
#pragma once

#include <vector>

#include "core/kernel.h"
#include "core/target.h"

namespace transom {

// As in ops/indexing/extension.py.
struct ExtendedAxis {
  Index size, start, period, mirror;
};

class Extend final : public Kernel {
 public:
  Extend(const Target& target, std::vector<ExtendedAxis> axes);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  std::vector<ExtendedAxis> axes_;
};

}  // namespace transom
