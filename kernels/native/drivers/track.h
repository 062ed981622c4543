// One level of optical_flow. See ops/vision/features/flow.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/flow_loops.h"

namespace transom {

class Track final : public Kernel {
 public:
  struct Level {
    Index size, iterations;
    f32 epsilon, min_eigenvalue, point_scale, guess_scale;
  };

  Track(const Target& target, Level level)
      : target_(target), loops_(target.find<FlowLoops>("flow")), level_(level) {
    require(level.size >= 1 && level.size <= kLargestPatch, "the size is out of range");
  }

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Tracker;

  Target target_;
  const FlowLoops& loops_;
  Level level_;
};

}  // namespace transom
