#include "core/tiling.h"

#include <cstdlib>

namespace transom {

Extents fill_extents(const Nest& nest, Index room, Favoured favoured) {
  Extents extents;
  std::fill_n(extents.of, nest.rank(), 1);
  room = std::max<Index>(room, 1);
  if (favoured.axis >= 0) {
    extents.of[favoured.axis] = std::min({nest[favoured.axis].size, favoured.least, room});
    room /= extents.of[favoured.axis];
  }
  for (int axis = nest.rank() - 1; axis >= 0 && room > 1; --axis) {
    room *= extents.of[axis];
    extents.of[axis] = std::min(nest[axis].size, room);
    room /= extents.of[axis];
  }
  return extents;
}

int find_transposed_axis(const Nest& nest, int operand, Index itemsize) {
  int dense = -1;
  Index inner_stride = 0;
  for (int axis = 0; axis < nest.rank(); ++axis) {
    if (nest[axis].size == 1) continue;
    inner_stride = std::abs(nest[axis].strides[operand]);
    if (inner_stride == itemsize) dense = axis;
  }
  return inner_stride > itemsize ? dense : -1;
}

Tiling::Tiling(const Nest& whole, const Extents& extents) : whole_(whole), extents_(extents) {
  for (int index = 0; index < whole.rank(); ++index) {
    Axis axis = whole[index];
    axis.size = divide_up(axis.size, extents.of[index]);
    for (Index& stride : axis.strides) stride *= extents.of[index];
    grid_.push(axis);
  }
}

}  // namespace transom
