// gather and scatter. ops/indexing/addressing.py explains the selection and its axes.
#pragma once

#include <string>
#include <string_view>

#include "drivers/movement.h"
#include "ops/indexing_loops.h"

namespace transom {

struct Addressing {
  // For each axis of the selection, the axis that it walks, or -1.
  Indices x_axes, index_axes;
  // The indexed axes of x.
  Index first, depth;
  Type index_type;
  bool ignores;
};

class Indexing : public Kernel {
 protected:
  // `fill` is what an index out of range gathers, if it does.
  Indexing(const Target& target, Addressing addressing, std::string_view op, Type type,
           std::string fill);

  class Walk;

  Target target_;
  Addressing addressing_;
  Index itemsize_;
  const LocatingLoops& locating_;
  const IndexingLoops& loops_;
  const PickingLoops* picking_ = nullptr;
  std::string fill_;
};

class Gather final : public Indexing {
 public:
  Gather(const Target& target, Addressing addressing, Type type, std::string fill);

  Index run(Arrays inputs, Arrays outputs) const override;
};

class Scatter final : public Indexing {
 public:
  // `copy` takes x to the output.
  Scatter(const Target& target, Addressing addressing, std::string_view op, Type type,
          StridedCopy copy)
      : Indexing(target, std::move(addressing), op, type, ""), copy_(std::move(copy)) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  StridedCopy copy_;
};

}  // namespace transom
