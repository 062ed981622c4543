// Attention, for any strides.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/panel_loops.h"

namespace transom {

// Takes q, k, v and perhaps a mask, whose item size tells its type.
class Attention final : public Kernel {
 public:
  Attention(const Target& target, Type type, f32 scale, f32 softcap, Index offset);

  const char* isa() const { return loops_.isa; }
  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const AttentionLoops& loops_;
  Type type_;
  AttentionParams params_;
};

}  // namespace transom
