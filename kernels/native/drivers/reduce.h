// Reductions over any axes, for any strides.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/kernel.h"
#include "drivers/rows.h"
#include "ops/reduce_loops.h"

namespace transom {

// The loops of a fold, with its constants.
struct Fold {
  Fold(const Target& target, std::string_view name, Type input, Type total, f32 scale,
       s32 zero_point);

  const FoldLoops* kernel;
  // Joins this fold's totals. One that finds an index has none.
  const FoldLoops* merge;
  f32 scale;
  s32 zero_point;
};

// Where the chunks of a long reduction began; see `Chunking` in ops/reduce/totals.py.
struct ChunkStarts {
  Index chunks, chunk_elements, axis_elements;
};

// The outputs are the totals as `finish` leaves them, if there is one, and then the indices, if the
// fold finds them. With `starts`, the input holds the extremes of chunks and a second one their
// indices within the chunks. A fold that rounds takes one block of one axis, or with `in_pairs` the
// totals of blocks.
class Reduce final : public Kernel {
 public:
  Reduce(const Target& target, const Fold& fold, const std::vector<int>& axes, bool in_pairs,
         std::optional<RowOperation> finish, std::optional<ChunkStarts> starts);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Job;

  Target target_;
  Fold fold_;
  unsigned reduced_axes_ = 0;
  bool in_pairs_;
  std::optional<RowOperation> finish_;
  std::optional<ChunkStarts> starts_;
};

}  // namespace transom
