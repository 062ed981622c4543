// Floats to bytes, with the scale and zero point that hold them; see ops/nn/quantize_dynamic.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/quantize_dynamic_loops.h"

namespace transom {

class QuantizeDynamic final : public Kernel {
 public:
  QuantizeDynamic(const Target& target, Type type)
      : target_(target),
        loops_(target.find<DynamicLoops>("quantize_dynamic", {type})),
        itemsize_(size_of(type)) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  template <class Body>
  Index for_each_tile(const Array& x, const Array& out, const Body& body) const;

  Target target_;
  const DynamicLoops& loops_;
  Index itemsize_;
};

}  // namespace transom
