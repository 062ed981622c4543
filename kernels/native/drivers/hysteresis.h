// Keeps canny's candidates that are connected to a strong one.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/bit_row_loops.h"

namespace transom {

class Hysteresis final : public Kernel {
 public:
  explicit Hysteresis(const Target& target)
      : target_(target),
        marks_(target.find<MarkLoops>("mark", {Type::U8})),
        loops_(target.find<SpreadLoops>("spread")) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Edges;

  Target target_;
  const MarkLoops& marks_;
  const SpreadLoops& loops_;
};

}  // namespace transom
