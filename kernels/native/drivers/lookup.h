// Reading tables by the levels of an image. The operands are those of ops/vision/lookup.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/lookup_loops.h"

namespace transom {

class Lookup final : public Kernel {
 public:
  Lookup(const Target& target, Type type, Index offset)
      : target_(target), loops_(target.find<LookupLoops>("lookup")), type_(type), offset_(offset) {
    require(type == Type::U8 || type == Type::U16 || type == Type::S16, "x has the wrong type");
  }

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const LookupLoops& loops_;
  Type type_;
  Index offset_;
};

}  // namespace transom
