// Non-maximum suppression of each line of scores.
#pragma once

#include <functional>

#include "core/kernel.h"
#include "core/target.h"
#include "ops/suppression_loops.h"

namespace transom {

class Suppression final : public Kernel {
 public:
  // A run calls `checkpoint` on its caller's thread every few milliseconds. It may throw.
  Suppression(const Target& target, f32 iou_threshold, f32 score_threshold,
              std::function<void()> checkpoint)
      : target_(target),
        loops_(target.find<SuppressionLoops>("suppression")),
        iou_threshold_(iou_threshold),
        score_threshold_(score_threshold),
        checkpoint_(std::move(checkpoint)) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  struct Job;
  class Search;

  Target target_;
  const SuppressionLoops& loops_;
  f32 iou_threshold_, score_threshold_;
  std::function<void()> checkpoint_;
};

}  // namespace transom
