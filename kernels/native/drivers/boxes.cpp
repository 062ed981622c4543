// A tile of boxes is taken apart into a plane for each number, on which the formulas work.

#include "drivers/boxes.h"

#include "core/pool.h"
#include "drivers/copy.h"

namespace transom {
namespace {

enum Operand { kOut, kAnchors, kDeltas, kOperands };

constexpr Index kNumbers = 4, kTileBoxes = 512, kCost = 3;

}  // namespace

Index DecodeBoxes::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 2 && outputs.size() == 1 && edges_.size() == kNumbers,
          "wrong operand count");
  const Array arrays[] = {outputs[0], inputs[0], inputs[1]};
  for (const Array& array : arrays) require(array.itemsize == sizeof(f32), "boxes are f32");
  Nest boxes = broadcast(arrays, kOperands);
  const Axis numbers = boxes.pop();
  require(numbers.size == kNumbers, "an operand has the wrong shape");
  if (boxes.size() == 0) return 1;
  boxes.sort_by(kOut);
  boxes.collapse();

  const Tiling tiling(boxes, fill_extents(boxes, kTileBoxes));
  const Index windows = target_.windows(kCost * kOperands * arrays[kOut].bytes(), tiling.count());
  return parallel_ranges(target_.threads, windows, tiling.count(), [&](Index begin, Index end) {
    alignas(kCacheLineBytes) Byte planes[kOperands][kNumbers][kTileBoxes * sizeof(f32)] = {};
    tiling.for_each(begin, end, [&](const Tile& tile) {
      const auto start = [&](int operand) {
        return arrays[operand].data + tile.place.offset(operand);
      };
      const auto copy = [&](int operand, CopyOperand side, Byte* to, const Byte* from) {
        Nest both = against_dense(tile.nest, operand, sizeof(f32), side);
        Axis across{kNumbers, {sizeof planes[0][0], sizeof planes[0][0]}};
        across.strides[side] = numbers.strides[operand];
        both.push(across);
        copy_block(*target_.copy, both, sizeof(f32), to, from);
      };
      for (int input : {kAnchors, kDeltas}) copy(input, kFrom, planes[input][0], start(input));
      for (Index edge = 0; edge < kNumbers; ++edge) {
        const Byte* const terms[] = {planes[kAnchors][edge % 2], planes[kAnchors][edge % 2 + 2],
                                     planes[kDeltas][edge % 2], planes[kDeltas][edge % 2 + 2]};
        edges_[edge].run(terms, planes[kOut][edge], round_up(tile.nest.size(), kSweepElements));
      }
      copy(kOut, kTo, start(kOut), planes[kOut][0]);
    });
  });
}

}  // namespace transom
