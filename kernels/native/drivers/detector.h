// Runs a loop over tiles of [..., H, W, C] images. See ops/vision/features/detectors.py.
#pragma once

#include <vector>

#include "core/border.h"
#include "core/kernel.h"
#include "core/target.h"
#include "ops/detector_loops.h"

namespace transom {

class Detector final : public Kernel {
 public:
  // Along one axis, result i reads from `i - before` on, and is 0 outside [first, stop).
  struct Side {
    Index before, first, stop;
  };

  // `types` are those of the inputs and the output, and any more that tell the loops apart.
  Detector(const Target& target, std::string_view name, const std::vector<Type>& types, Index size,
           Side rows, Side columns, Border border, Index input_count, std::vector<f64> settings);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Job;

  Target target_;
  const DetectorLoops& loops_;
  Index itemsize_, out_itemsize_, size_;
  Side rows_, columns_;
  Border border_;
  Index input_count_;
  std::vector<f64> settings_;
};

}  // namespace transom
