// convert_color, on the planes of ops/vision/color_planes.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/pixel_loops.h"

namespace transom {

class ConvertColor final : public Kernel {
 public:
  ConvertColor(const Target& target, bool source_is_swapped, bool target_is_swapped, bool is_acl)
      : target_(target),
        loops_(target.find<PixelLoops>("pixels")),
        source_is_swapped_(source_is_swapped),
        target_is_swapped_(target_is_swapped),
        is_acl_(is_acl) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const PixelLoops& loops_;
  bool source_is_swapped_, target_is_swapped_, is_acl_;
};

}  // namespace transom
