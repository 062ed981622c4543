#include "drivers/copy.h"

namespace transom {

void copy_block(const MicroKernels& micro, Nest block, Index itemsize, Byte* to, const Byte* from) {
  block.collapse();
  const Axis columns = block.pop(), rows = block.pop();
  PlaneCopy plane{rows.size, columns.size,        itemsize,
                  from,      rows.strides[kFrom], columns.strides[kFrom],
                  to,        rows.strides[kTo],   columns.strides[kTo]};
  Cursor cursor(block, 0);
  for (Index left = block.size(); left > 0; --left, cursor.advance()) {
    plane.from = from + cursor.offset(kFrom);
    plane.to = to + cursor.offset(kTo);
    micro.copy_plane(plane);
  }
}

}  // namespace transom
