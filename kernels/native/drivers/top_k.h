// The best elements of each line.
#pragma once

#include <utility>

#include "core/kernel.h"
#include "drivers/rows.h"
#include "ops/top_k_loops.h"

namespace transom {

// Outputs the elements with the highest keys and their indices, as many as the outputs hold.
class TopK final : public Kernel {
 public:
  TopK(const Target& target, const RowOperation& keys, int axis);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  template <class Key>
  Index run_with(Arrays inputs, Arrays outputs) const;

  Target target_;
  std::pair<const RankingLoops<s32>*, const RankingLoops<s64>*> loops_;
  RowOperation keys_;
  int axis_;
};

}  // namespace transom
