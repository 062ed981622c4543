// The sample driver: picks or blends pixels of [..., H, W, C] images. See ops/vision/resample.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "drivers/image.h"
#include "drivers/taps.h"

namespace transom {

class Sample final : public Kernel {
 public:
  Sample(const Target& target, Type type, bool bilinear, SampleTaps rows, SampleTaps columns);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Strip;

  Index run_in_halves(const ImagePair& images) const;
  Index run_in_quads(const ImagePair& images, const QuadTaps& taps, Index work) const;
  Index run_in_strips(const ImagePair& images, Index work) const;

  Target target_;
  const SampleLoops& loops_;
  Type type_;
  // Null for nearest.
  void (*blend_)(const BilinearRow& row) = nullptr;
  QuadFunction blend_quads_ = nullptr;
  bool in_sixteenths_ = false, halves_ = false;
  SampleTaps rows_, columns_;
};

}  // namespace transom
