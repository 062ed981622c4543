// Decoding boxes, with one pass over them.
#pragma once

#include <vector>

#include "core/kernel.h"
#include "drivers/rows.h"

namespace transom {

// Takes anchors and deltas [..., 4], which broadcast to the output.
class DecodeBoxes final : public Kernel {
 public:
  // A formula for each of a box's four numbers, as in ops/vision/box_decoding.py.
  DecodeBoxes(const Target& target, std::vector<RowOperation> edges)
      : target_(target), edges_(std::move(edges)) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  std::vector<RowOperation> edges_;
};

}  // namespace transom
