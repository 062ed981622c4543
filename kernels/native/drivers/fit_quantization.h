// The scale and zero point that hold a tensor's values; see ops/nn/quantize_dynamic.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/range_loops.h"

namespace transom {

class FitQuantization final : public Kernel {
 public:
  FitQuantization(const Target& target, Type type)
      : target_(target),
        loops_(target.find<RangeLoops>("finite_range", {type})),
        itemsize_(size_of(type)) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Index widen(const Array& x, FloatRange& range) const;

  Target target_;
  const RangeLoops& loops_;
  Index itemsize_;
};

}  // namespace transom
