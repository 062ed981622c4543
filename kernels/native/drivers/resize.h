// Nearest and bilinear resizing of [N, H, W, C] images.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "drivers/image.h"
#include "drivers/resize_taps.h"

namespace transom {

class Resize final : public Kernel {
 public:
  Resize(const Target& target, Type type, bool bilinear, ResizeTaps rows, ResizeTaps columns);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Strip;

  Index run_in_quads(const ImagePair& images, const QuadTaps& taps, Index work) const;
  Index run_in_strips(const ImagePair& images, Index work) const;

  Target target_;
  const ResizeLoops& loops_;
  Type type_;
  // Null for nearest.
  void (*blend_)(const BilinearRow& row) = nullptr;
  QuadFunction blend_quads_ = nullptr;
  bool in_sixteenths_ = false;
  ResizeTaps rows_, columns_;
};

}  // namespace transom
