// Cutting a product's output into blocks.
#pragma once

#include "gemm/product.h"

namespace transom::gemm {

// The grid of blocks with which `threads` finish `entries` products of one shape soonest. More
// blocks share the work more evenly, but each prepares its own rows and fetches its own columns.
class Partition {
 public:
  Partition(const Cuts& cuts, Index entries, int threads);

  Index blocks() const { return row_blocks_ * column_blocks_; }

  // Neighbours have the same columns, whose weights are then still in cache.
  Block block(Index index) const;

 private:
  Cuts cuts_;
  Index row_blocks_, column_blocks_;
};

}  // namespace transom::gemm
