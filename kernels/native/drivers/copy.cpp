#include "drivers/copy.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/checkpoint.h"
#include "core/tiling.h"

namespace transom {

static constexpr Index kPieceElements = 1 << 20;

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
  // A large plane goes in bands, or one long row in pieces, with checkpoints between.
  const bool is_row = rows.size == 1;
  const Axis& cut = is_row ? columns : rows;
  Index& length = is_row ? plane.columns : plane.rows;
  const Index most =
      std::max<Index>(kPieceElements / (is_row ? 1 : std::max<Index>(columns.size, 1)), 1);
  Cursor cursor(block, 0);
  for (Index left = block.size(), copied = 0; left > 0; --left, cursor.advance()) {
    for (Index at = 0; at < cut.size; at += most) {
      length = std::min(most, cut.size - at);
      plane.from = from + cursor.offset(kFrom) + at * cut.strides[kFrom];
      plane.to = to + cursor.offset(kTo) + at * cut.strides[kTo];
      copy.copy_plane(plane);
      if ((copied += plane.rows * plane.columns) >= kPieceElements) checkpoint(), copied = 0;
    }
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
