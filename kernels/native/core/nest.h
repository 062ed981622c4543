// Nested loops that walk several operands together.
#pragma once

#include "core/array.h"

namespace transom {

constexpr int kMaxOperands = 5;

struct Axis {
  Index size;
  Index strides[kMaxOperands];
};

// Axes from the outermost to the innermost.
class Nest {
 public:
  int rank() const { return rank_; }
  Index size() const;
  Axis& operator[](int axis) { return axes_[axis]; }
  const Axis& operator[](int axis) const { return axes_[axis]; }
  Axis innermost() const { return rank_ ? axes_[rank_ - 1] : Axis{1, {}}; }
  const Axis* begin() const { return axes_; }
  const Axis* end() const { return axes_ + rank_; }

  // Adds an innermost axis.
  void push(const Axis& axis) { axes_[rank_++] = axis; }

  // Takes the innermost axis away. An empty nest gives one of size 1.
  Axis pop() { return rank_ ? axes_[--rank_] : Axis{1, {}}; }

  // Orders the axes so that `operand` is walked as it lies in memory.
  void sort_by(int operand);

  // Drops axes of size 1, and merges neighbours that every operand walks with one stride. The order
  // of visits is kept.
  void collapse();

  // Whether the visits to `operand` are to consecutive elements.
  bool is_dense(int operand, Index itemsize) const;

 private:
  int rank_ = 0;
  Axis axes_[kMaxRank];
};

// The nest over the first array's shape, to which the others are broadcast.
Nest broadcast(const Array* arrays, int count);

// A position in a nest that has elements.
class Cursor {
 public:
  Cursor(const Nest& nest, Index flat_index);

  Index index(int axis) const { return indices_[axis]; }
  Index offset(int operand) const { return offsets_[operand]; }

  // From the last position it goes back to the first.
  void advance() {
    for (int axis = nest_.rank() - 1; axis >= 0; --axis) {
      if (++indices_[axis] < nest_[axis].size) return move(axis, 1);
      indices_[axis] = 0;
      move(axis, 1 - nest_[axis].size);
    }
  }

 private:
  void move(int axis, Index steps) {
    for (int operand = 0; operand < kMaxOperands; ++operand) {
      offsets_[operand] += steps * nest_[axis].strides[operand];
    }
  }

  const Nest& nest_;
  Index offsets_[kMaxOperands] = {};
  Index indices_[kMaxRank];
};

}  // namespace transom
