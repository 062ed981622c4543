// A row loop together with its constants, applied to any layout.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/target.h"
#include "core/tiling.h"

namespace transom {

// What a loop gets beside its data.
class Constants {
 public:
  Constants(const std::vector<f64>& floats, const std::vector<s64>& integers,
            std::string_view table);

  const MapConstants& values() const { return values_; }

 private:
  std::shared_ptr<const std::string> table_;
  MapConstants values_{};
};

class RowOperation {
 public:
  // The row loop that has this name and these types: the output's, and then the inputs'.
  RowOperation(const Target& target, std::string_view name, const std::vector<Type>& types,
               const std::vector<f64>& floats, const std::vector<s64>& integers,
               std::string_view table);

  const RowLoops& loops() const { return *loops_; }
  const MapConstants& constants() const { return constants_.values(); }
  const CopyLoops& copy() const { return *copy_; }

  // Operand 0 is the output, and the inputs follow.
  int operand_count() const { return operand_count_; }
  Index itemsize(int operand) const { return itemsizes_[operand]; }

  // Throws `ValueFault` if an element fails its check.
  void run(const Byte* const* inputs, Byte* out, Index count) const {
    if (loops_->run(inputs, out, count, constants())) throw ValueFault();
  }

 private:
  const CopyLoops* copy_;
  const RowLoops* loops_;
  int operand_count_;
  Index itemsizes_[kMaxOperands];
  Constants constants_;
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
  struct Shape;

  void compute(const Tile& tile, const Shape& shape, Buffer* buffers) const;
  void stream(const Byte* const* inputs, Byte* out, Index count) const;

  const RowOperation& operation_;
  Byte* const* operands_;
  Tiling tiling_;
  bool streaming_;
};

}  // namespace transom
