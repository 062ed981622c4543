#include "core/nest.h"

#include <cstdlib>
#include <utility>

namespace transom {
namespace {

bool continues(const Axis& outer, const Axis& inner) {
  for (int operand = 0; operand < kMaxOperands; ++operand) {
    if (outer.strides[operand] != inner.strides[operand] * inner.size) return false;
  }
  return true;
}

}  // namespace

Index Nest::size() const {
  Index count = 1;
  for (const Axis& axis : *this) count *= axis.size;
  return count;
}

void Nest::sort_by(int operand) {
  const auto step = [&](int axis) { return std::abs(axes_[axis].strides[operand]); };
  for (int next = 1; next < rank_; ++next) {
    for (int axis = next; axis > 0 && step(axis - 1) < step(axis); --axis) {
      std::swap(axes_[axis - 1], axes_[axis]);
    }
  }
}

void Nest::collapse() {
  int kept = 0;
  for (int next = 0; next < rank_; ++next) {
    Axis axis = axes_[next];
    if (axis.size == 1) continue;
    if (kept > 0 && continues(axes_[kept - 1], axis)) axis.size *= axes_[--kept].size;
    axes_[kept++] = axis;
  }
  rank_ = kept;
}

bool Nest::is_dense(int operand, Index itemsize) const {
  Index stride = itemsize;
  for (int axis = rank_ - 1; axis >= 0; stride *= axes_[axis--].size) {
    if (axes_[axis].size != 1 && axes_[axis].strides[operand] != stride) return false;
  }
  return true;
}

Nest broadcast(const Array* arrays, int count) {
  const Array& whole = arrays[0];
  for (int operand = 1; operand < count; ++operand) {
    require(arrays[operand].rank <= whole.rank, "an input has more axes than the output");
  }
  Nest nest;
  for (int position = 0; position < whole.rank; ++position) {
    Axis axis{whole.shape[position], {}};
    for (int operand = 0; operand < count; ++operand) {
      const Array& array = arrays[operand];
      const int own = position - (whole.rank - array.rank);
      if (own < 0 || array.shape[own] == 1) continue;
      require(array.shape[own] == axis.size, "an input does not broadcast to the output");
      axis.strides[operand] = array.strides[own];
    }
    nest.push(axis);
  }
  return nest;
}

Cursor::Cursor(const Nest& nest, Index flat_index) : nest_(nest) {
  for (int axis = nest.rank() - 1; axis >= 0; --axis) {
    indices_[axis] = 0;
    if (flat_index == 0) continue;  // spares small jobs the divisions
    indices_[axis] = flat_index % nest[axis].size;
    flat_index /= nest[axis].size;
    move(axis, indices_[axis]);
  }
}

}  // namespace transom
