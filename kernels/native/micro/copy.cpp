// Copying a plane between any two layouts.

#include "lanes/lanes.h"
#include "micro/exports.h"

namespace transom::TRANSOM_ISA {
namespace {

template <class T>
void copy_elements(PlaneCopy p) {
  for (Index row = 0; row < p.rows; ++row) {
    const Byte* from = p.from + row * p.from_row_stride;
    Byte* to = p.to + row * p.to_row_stride;
    for (Index column = 0; column < p.columns; ++column) {
      store(to + column * p.to_column_stride, read<T>(from + column * p.from_column_stride));
    }
  }
}

}  // namespace

void copy_plane(const PlaneCopy& plane) {
  switch (plane.itemsize) {
    case 1:
      return copy_elements<u8>(plane);
    case 2:
      return copy_elements<u16>(plane);
    case 4:
      return copy_elements<u32>(plane);
    default:
      return copy_elements<u64>(plane);
  }
}

}  // namespace transom::TRANSOM_ISA
