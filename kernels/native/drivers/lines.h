// Kernels that work on each line along one axis, for any strides.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "core/kernel.h"
#include "drivers/rows.h"
#include "ops/line_loops.h"

namespace transom {

// The lines of some operands: the inputs, and then the outputs, whose lengths may differ. An input
// after the first is one line that serves all, along its last axis.
class Lines {
 public:
  using Compute = std::function<void(Index count, const Matrix* matrices)>;

  Lines(const Target& target, Arrays inputs, Arrays outputs, int axis,
        std::span<const Index> itemsizes);

  Index length(int operand) const { return lines_[operand].size; }

  // Whether the first input's lines are the columns of matrices that are wide enough for a loop.
  bool lie_side_by_side() const;

  // Calls `compute` for tiles of `count` lines. Each line is a dense row, or with `as_columns` a
  // column, in which case the rows may be overrun up to `kLeastRowElements`.
  Index run(bool as_columns, int cost, const Compute& compute) const;

 private:
  class Staging;

  const Target& target_;
  int input_count_, count_;
  const Array* arrays_[kMaxOperands];
  Axis lines_[kMaxOperands];
  Nest kept_;
};

// Runs the `LineLoops` that have this name and these types.
class LineKernel final : public Kernel {
 public:
  LineKernel(const Target& target, std::string_view name, const std::vector<Type>& types, int axis,
             const Constants& constants);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const LineLoops& loops_;
  std::vector<Index> itemsizes_;
  int axis_;
  Constants constants_;
};

}  // namespace transom
