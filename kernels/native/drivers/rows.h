// A row kernel together with its constants, applied to any layout.
#pragma once

#include <string_view>
#include <vector>

#include "core/target.h"
#include "core/tiling.h"

namespace transom {

class RowOperation {
 public:
  // The row kernel that has this name and these types.
  RowOperation(const Target& target, std::string_view name, const std::vector<Type>& inputs,
               Type output, const std::vector<f32>& floats, const std::vector<s64>& integers,
               std::string_view table);

  const RowKernel& kernel() const { return *kernel_; }
  const MapConstants& constants() const { return constants_; }
  const MicroKernels& micro() const { return *micro_; }

  // Operand 0 is the output, and the inputs follow.
  int operand_count() const { return 1 + kernel_->input_count; }
  Index itemsize(int operand) const {
    return size_of(operand ? kernel_->inputs[operand - 1] : kernel_->output);
  }

  void run(const Byte* const* inputs, Byte* out, Index count) const {
    kernel_->run(inputs, out, count, constants_);
  }

 private:
  const MicroKernels* micro_;
  const RowKernel* kernel_;
  MapConstants constants_{};
};

// An operation on operands that a nest describes, cut into blocks that threads may share.
class RowBlocks {
 public:
  // The nest is sorted by the output, is collapsed, and has elements. There will be about
  // `windows` blocks or more.
  RowBlocks(const RowOperation& operation, const Nest& nest, Byte* const* operands, Index windows,
            bool streaming);

  Index count() const { return tiling_.count(); }
  void compute(Index begin, Index end) const;

 private:
  struct Buffer;

  void compute(const Tile& tile, Buffer* buffers) const;
  void sweep(const Byte* const* inputs, Byte* out, Index count) const;

  const RowOperation& operation_;
  Byte* const* operands_;
  Tiling tiling_;
  bool streaming_;
};

}  // namespace transom
