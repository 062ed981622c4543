// Nearest and bilinear resizing of [N, H, W, C] images.
#pragma once

#include <vector>

#include "core/kernel.h"
#include "core/target.h"

namespace transom {

// For each output index along an axis: two input indices, and the weight of the second.
struct ResizeTaps {
  ResizeTaps(std::vector<s32> first, std::vector<s32> second, std::vector<f32> weights);

  bool fit(Index inputs, Index outputs) const {
    return std::ssize(first) == outputs && second.back() < inputs;
  }

  std::vector<s32> first, second;
  std::vector<f32> weights;
};

class Resize final : public Kernel {
 public:
  Resize(const Target& target, Type type, bool bilinear, ResizeTaps rows, ResizeTaps columns);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Strip;

  Target target_;
  Type type_;
  // Null for nearest.
  void (*blend_)(const BilinearRow& row) = nullptr;
  ResizeTaps rows_, columns_;
};

}  // namespace transom
