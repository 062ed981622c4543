// Group and instance normalization of f32 images, with no copy of them.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/group_loops.h"

namespace transom {

// As in ops/nn/normalize.py.
struct Moments {
  bool centres;
  f32 count, divisor, added, least;
};

// Takes dense x [N, H, W, C], and weights and biases [N, C]. The sums run over H, then W, and then
// each `group` of channels; each of the three is one block at most.
class NormalizeGroups final : public Kernel {
 public:
  NormalizeGroups(const Target& target, Index group, Moments moments)
      : target_(target),
        loops_(target.find<GroupLoops>("normalize_groups")),
        group_(group),
        moments_(moments) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Image;

  Target target_;
  const GroupLoops& loops_;
  Index group_;
  Moments moments_;
};

}  // namespace transom
