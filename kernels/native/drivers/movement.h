// Kernels that move elements: concatenation, padding, transposition and slicing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/kernel.h"
#include "drivers/rows.h"

namespace transom {

using Indices = std::vector<Index>;

// Checks that there is one output, and that a copy can move its elements.
const Array& only_output(Arrays outputs);

// Fills boxes of the output: the first ones from the inputs in turn, and the rest with one value.
class Assemble final : public Kernel {
 public:
  struct Block {
    Indices start, shape;
    // Applied on the way, in place of a copy.
    std::optional<RowOperation> conversion;
  };

  Assemble(const Target& target, std::vector<Block> blocks, std::string fill)
      : target_(target), blocks_(std::move(blocks)), fill_(std::move(fill)) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  std::vector<Block> blocks_;
  std::string fill_;
};

// Output axis i walks input axis `axes[i]` from `starts[i]` by `steps[i]`.
class StridedCopy final : public Kernel {
 public:
  StridedCopy(const Target& target, Indices axes, Indices starts, Indices steps);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  Indices axes_, starts_, steps_;
};

}  // namespace transom
