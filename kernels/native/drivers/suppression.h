// Non-maximum suppression of each line of scores.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/suppression_loops.h"

namespace transom {

class Suppression final : public Kernel {
 public:
  Suppression(const Target& target, f32 iou_threshold, f32 score_threshold)
      : target_(target),
        loops_(target.find<SuppressionLoops>("suppression")),
        iou_threshold_(iou_threshold),
        score_threshold_(score_threshold) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  struct Job;
  class Search;

  Target target_;
  const SuppressionLoops& loops_;
  f32 iou_threshold_, score_threshold_;
};

}  // namespace transom
