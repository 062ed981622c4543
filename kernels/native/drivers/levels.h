// Counting the levels of an image, equalizing them, and reading tables by them. The operands are
// those of ops/vision/histogram.py and lookup.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/pixel_loops.h"

namespace transom {

class Lookup final : public Kernel {
 public:
  Lookup(const Target& target, Type type, Index offset)
      : target_(target), loops_(target.find<PixelLoops>("pixels")), type_(type), offset_(offset) {
    require(type == Type::U8 || type == Type::U16 || type == Type::S16, "x has the wrong type");
  }

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const PixelLoops& loops_;
  Type type_;
  Index offset_;
};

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
