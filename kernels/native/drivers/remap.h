// The driver of remap and warp, for [N, H, W, C] images. See ops/vision/remap.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/remap_loops.h"

namespace transom {

// The inputs after x are two maps or a matrix: images of one channel, in a batch of 1 or of N.
class Remap final : public Kernel {
 public:
  // `value` holds the bits of a constant border's element. A window of a warp starts at `first_row`
  // and `first_column`.
  Remap(const Target& target, Type type, MapReading reading, Border border, u32 value,
        Index first_row, Index first_column);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Index run_channels(const Array& x, Arrays guides, const Array& out) const;
  Index run_tiles(const Array& x, Arrays guides, const Array& out) const;

  Target target_;
  Index itemsize_;
  const RemapLoops& loops_;
  // What does not depend on the operands.
  MapSource source_{};
  Index first_row_, first_column_;
};

}  // namespace transom
