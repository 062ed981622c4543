// Max and average pooling of [N, H, W, C] images.
#pragma once

#include <optional>

#include "drivers/reduce.h"

namespace transom {

// Window i starts at `i * stride - before`.
struct PoolAxis {
  Index size, stride, before, after;
};

// `fold` is a max or a sum. For a sum, the divisor is worked into the constants of `finish`, which
// is `dividing` of ops/nn/pooling.py if it `divides`, and otherwise `finishing`.
class Pooling final : public Kernel {
 public:
  Pooling(const Target& target, const Fold& fold, std::optional<RowOperation> finish, PoolAxis rows,
          PoolAxis columns, bool exclude_padding, bool divides);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Job;

  Target target_;
  Fold fold_;
  std::optional<RowOperation> finish_;
  PoolAxis rows_, columns_;
  bool exclude_padding_, divides_;
};

}  // namespace transom
