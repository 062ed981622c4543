// The steps of a recurrence, as ops/recurrent/cell.py defines them.
#pragma once

#include <optional>
#include <vector>

#include "core/kernel.h"
#include "drivers/rows.h"
#include "gemm/driver.h"

namespace transom {

// A vector at an offset, in bytes, within a row.
struct Register {
  Index offset, length;
  Type type;

  Index bytes() const { return length * size_of(type); }
};

class Cell {
 public:
  Cell(Index row_bytes, Register projected, Register length, std::vector<Register> states);

  // Each appends a stage. The products are given with the steps, in their order here.
  void apply(Register out, std::vector<Register> inputs, const RowOperation& formula);
  void multiply(Register out, Register x);
  void total(Register out, Register x);

 private:
  friend class Steps;

  struct Stage {
    Register out;
    std::vector<Register> inputs;
    std::optional<RowOperation> formula;
    // Its number among the products, or -1.
    Index product;
    // Which inputs keep their initial bytes. All rows read those from one, to spare the cache.
    bool is_constant[kMaxMapInputs] = {};
  };

  void require_inside(Register place, Index length) const;

  Index row_bytes_, products_ = 0;
  Register projected_, length_;
  std::vector<Register> states_;
  std::vector<Stage> stages_;
};

// Takes the projected inputs, a row's initial bytes, a packed matrix for each product and an array
// for each load. It fills the output and the states.
class Steps final : public Kernel {
 public:
  // The target's threads share the rows, and the products may have threads of their own instead.
  // `blank` is every byte of an output past its row's length.
  Steps(const Target& target, Cell cell, std::vector<gemm::Multiply> products,
        std::vector<Register> loads, Index first, bool reverse, Byte blank);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  void run_rows(Arrays inputs, Arrays outputs, Index begin, Index end) const;
  void step(Arrays matrices, std::span<Byte* const> active) const;

  Target target_;
  Cell cell_;
  std::vector<gemm::Multiply> products_;
  std::vector<Register> loads_;
  Index first_;
  bool reverse_;
  Byte blank_;
};

}  // namespace transom
