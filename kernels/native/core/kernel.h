// What Python launches.
#pragma once

#include <span>

#include "core/array.h"

namespace transom {

using Arrays = std::span<const Array>;

// A call with all but its data resolved. It is immutable, so threads may share it.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Checks the operands with `require`, fills the outputs, and returns how many windows it used.
  // It may be running without the GIL. No output overlaps an input.
  virtual Index run(Arrays inputs, Arrays outputs) const = 0;
};

}  // namespace transom
