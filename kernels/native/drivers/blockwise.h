// The product with weights of 4 or 8 bits.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/panel_loops.h"

namespace transom {

// Takes a, then the words, scales and zero points in the panels of `BlockwiseProduct`, and the
// bias. Either of the last two is empty if there is none.
class Blockwise final : public Kernel {
 public:
  Blockwise(const Target& target, int bits);

  const char* isa() const { return loops_.isa; }
  Index panel_columns() const { return loops_.panel_columns; }
  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const BlockwiseLoops& loops_;
  int bits_;
};

}  // namespace transom
