// Both phases of a long reduction as one kernel; ops/reduce/phases.py defines them.
#pragma once

#include <optional>
#include <vector>

#include "drivers/reduce.h"

namespace transom {

// `chunks` makes the totals of the whole chunks of `axis`, which it sees as [chunks, length].
// `rest` does that for a last, shorter chunk. `combine` takes the totals, and their indices if any.
class ChunkedReduce final : public Kernel {
 public:
  ChunkedReduce(int axis, Index length, const Reduce& chunks, const Reduce& rest,
                const Reduce& combine, std::vector<Index> totals_shape,
                std::vector<Index> itemsizes);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  // Totals for `count` chunks of `length` elements, of which the first is number `first`.
  Index fold_chunks(const Reduce& reduce, const Array& x, Arrays totals, Index first, Index count,
                    Index length) const;

  int axis_;
  Index length_;
  Reduce chunks_, rest_, combine_;
  std::vector<Index> totals_shape_, itemsizes_;
};

}  // namespace transom
