#include "gemm/partition.h"

#include <algorithm>
#include <limits>

#include "core/pool.h"

namespace transom::gemm {
namespace {

Index steps(const Cut& cut) { return divide_up(cut.length, cut.step); }

Index fewest_blocks(const Cut& cut) { return divide_up(steps(cut), cut.most / cut.step); }

Index longest_block(const Cut& cut, Index blocks) {
  return std::min(divide_up(steps(cut), blocks) * cut.step, cut.length);
}

Index block_start(const Cut& cut, Index blocks, Index index) {
  return std::min(share_start(steps(cut), blocks, index) * cut.step, cut.length);
}

}  // namespace

Partition::Partition(const Cuts& cuts, Index entries, int threads) : cuts_(cuts) {
  const Cut &rows = cuts.rows, &columns = cuts.columns;
  const Index fewest_across = fewest_blocks(columns);
  const Index most_across = std::min(steps(columns), fewest_across + threads - 1);
  double best = std::numeric_limits<double>::infinity();
  for (Index across = fewest_across; across <= most_across; ++across) {
    // As many blocks down as the rounds that are needed anyway have room for.
    const Index rounds = divide_up(entries * across * fewest_blocks(rows), threads);
    const Index down = std::min(rounds * threads / (entries * across), steps(rows));
    const double height = longest_block(rows, down), width = longest_block(columns, across);
    const double time =
        rounds * (height * width + height * rows.overhead + width * columns.overhead);
    if (time < best) {
      best = time;
      row_blocks_ = down;
      column_blocks_ = across;
    }
  }
}

Block Partition::block(Index index) const {
  const Index down = index % row_blocks_, across = index / row_blocks_;
  const Index row = block_start(cuts_.rows, row_blocks_, down);
  const Index column = block_start(cuts_.columns, column_blocks_, across);
  return {row, block_start(cuts_.rows, row_blocks_, down + 1) - row, column,
          block_start(cuts_.columns, column_blocks_, across + 1) - column};
}

}  // namespace transom::gemm
