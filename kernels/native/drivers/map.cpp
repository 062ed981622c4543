#include "drivers/map.h"

#include "core/pool.h"

namespace transom {

Index Map::run(Arrays inputs, Arrays outputs) const {
  const int count = operation_.operand_count();
  require(std::ssize(inputs) == count - 1 && outputs.size() == 1, "wrong operand count");
  Array arrays[kMaxOperands];
  Byte* operands[kMaxOperands];
  Index bytes = 0, bytes_per_element = 0;
  for (int operand = 0; operand < count; ++operand) {
    const Array& array = arrays[operand] = operand ? inputs[operand - 1] : outputs[0];
    require(array.itemsize == operation_.itemsize(operand), "an operand has the wrong type");
    operands[operand] = array.data;
    bytes += array.bytes();
    bytes_per_element += array.itemsize;
  }
  Nest nest = broadcast(arrays, count);
  if (nest.size() == 0) return 1;
  nest.sort_by(0);
  nest.collapse();

  const Index work = nest.size() * bytes_per_element * operation_.loops().cost;
  const RowBlocks blocks(operation_, nest, operands, target_.windows(work, nest.size()),
                         target_.streams(bytes));
  return parallel_ranges(target_.threads, target_.windows(work, blocks.count()), blocks.count(),
                         [&](Index begin, Index end) { blocks.compute(begin, end); });
}

}  // namespace transom
