// The stencil driver: a fold of each footprint of [..., H, W, C] images, and a formula of its
// total. See ops/vision/stencil.py.
#pragma once

#include <optional>

#include "core/border.h"
#include "drivers/reduce.h"

namespace transom {

// Footprint i starts at `i * stride - before`.
struct Sliding {
  Index size, stride, before, after;
};

// `finish` is made by `Stencil.trace_row`, which keeps its first two integer parameters for the
// counts of folded cells and of constant padding. Without it, totals are results. With `depth`,
// images are [..., D, H, W, C].
class Stencil final : public Kernel {
 public:
  Stencil(const Target& target, const Fold& fold, std::optional<RowOperation> finish,
          std::optional<Sliding> depth, Sliding rows, Sliding columns, Border border);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Job;

  Target target_;
  Fold fold_;
  std::optional<RowOperation> finish_;
  std::optional<Sliding> depth_;
  Sliding rows_, columns_;
  Border border_;
};

}  // namespace transom
