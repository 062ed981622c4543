#include "drivers/copy.h"

#include <cstring>
#include <utility>

#include "core/tiling.h"

namespace transom {

Nest against_dense(const Nest& block, int operand, Index itemsize, CopyOperand side) {
  Nest copy = block;
  Index dense = itemsize;
  for (int axis = block.rank() - 1; axis >= 0; dense *= block[axis--].size) {
    copy[axis] = {block[axis].size, {dense, dense}};
    copy[axis].strides[side] = block[axis].strides[operand];
  }
  return copy;
}

void copy_block(const CopyLoops& copy, Nest block, Index itemsize, Byte* to, const Byte* from,
                bool streaming) {
  block.sort_by(kTo);
  block.collapse();
  if (const int across = find_transposed_axis(block, kFrom, itemsize); across >= 0) {
    std::swap(block[across], block[block.rank() - 2]);
  }
  const Axis columns = block.pop(), rows = block.pop();
  PlaneCopy plane{rows.size, columns.size,        itemsize,
                  from,      rows.strides[kFrom], columns.strides[kFrom],
                  to,        rows.strides[kTo],   columns.strides[kTo],
                  streaming};
  Cursor cursor(block, 0);
  for (Index left = block.size(); left > 0; --left, cursor.advance()) {
    plane.from = from + cursor.offset(kFrom);
    plane.to = to + cursor.offset(kTo);
    copy.copy_plane(plane);
  }
}

void gather(const CopyLoops& copy, const Nest& block, int operand, Index itemsize, Byte* dense,
            const Byte* from) {
  if (block.is_dense(operand, itemsize))
    return void(std::memcpy(dense, from, block.size() * itemsize));
  copy_block(copy, against_dense(block, operand, itemsize, kFrom), itemsize, dense, from);
}

void scatter(const CopyLoops& copy, const Nest& block, int operand, Index itemsize, Byte* to,
             const Byte* dense) {
  if (block.is_dense(operand, itemsize))
    return void(std::memcpy(to, dense, block.size() * itemsize));
  copy_block(copy, against_dense(block, operand, itemsize, kTo), itemsize, to, dense);
}

}  // namespace transom
