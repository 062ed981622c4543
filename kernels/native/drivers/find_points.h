// Lists the pixels above a threshold. See ops/vision/features/points.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/bit_row_loops.h"

namespace transom {

class FindPoints final : public Kernel {
 public:
  FindPoints(const Target& target, Type type, s64 least, bool strongest, s64 spacing)
      : target_(target),
        loops_(target.find<MarkLoops>("mark", {type})),
        itemsize_(size_of(type)),
        least_(least),
        strongest_(strongest),
        spacing_(spacing) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Search;

  Target target_;
  const MarkLoops& loops_;
  Index itemsize_;
  s64 least_;
  bool strongest_;
  s64 spacing_;
};

}  // namespace transom
