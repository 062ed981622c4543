// Counting the levels of an image, and the tables that equalize them. The operands are those of
// ops/vision/histogram.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"

namespace transom {

class Histogram final : public Kernel {
 public:
  Histogram(const Target& target, Index low, Index high) : target_(target), low_(low), high_(high) {
    require(0 <= low && low < high && high <= 256, "the range is wrong");
  }

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  Index low_, high_;
};

class Equalize final : public Kernel {
 public:
  Equalize(const Target& target, bool is_acl) : target_(target), is_acl_(is_acl) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  bool is_acl_;
};

}  // namespace transom
