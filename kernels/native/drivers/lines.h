// Kernels that work on each line along one axis.
#pragma once

#include <vector>

#include "core/kernel.h"
#include "drivers/rows.h"

namespace transom {

class Softmax final : public Kernel {
 public:
  Softmax(const Target& target, Type type, int axis, f32 beta, f32 out_factor, s32 zero_point,
          const std::vector<s32>& weights);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const SoftmaxLoops& loops_;
  Type type_;
  int axis_;
  SoftmaxConstants constants_;
};

// Outputs the elements with the highest keys and their indices, as many as the outputs hold.
class TopK final : public Kernel {
 public:
  TopK(const Target& target, const RowOperation& keys, int axis);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const RankingLoops& loops_;
  RowOperation keys_;
  int axis_;
};

}  // namespace transom
