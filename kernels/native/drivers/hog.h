// The two steps of hog. See ops/vision/features/hog.py.
#pragma once

#include "core/border.h"
#include "core/kernel.h"
#include "core/target.h"
#include "ops/hog_loops.h"

namespace transom {

// Its inputs are the images and the definition's `polar_table`.
class HogCells final : public Kernel {
 public:
  // In pixels. Cell i reads from `i * size - before` on.
  struct Side {
    Index size, before;
  };

  HogCells(const Target& target, Side rows, Side columns, Border border, u8 value, Index bins,
           Index turn);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  void vote(const u16* table, const s32* entries, Index cells, u64* tallies) const;
  void finish(const u64* tallies, Index cells, f32* values) const;

  Target target_;
  const HogLoops& loops_;
  Side rows_, columns_;
  Border border_;
  u8 value_;
  Index bins_, turn_;
  // For each phase: its first bin, and what a magnitude of 1 adds to that bin's tally.
  u8 first_bins_[256];
  u64 votes_[256];
};

class HogBlocks final : public Kernel {
 public:
  // In cells.
  struct Side {
    Index size, stride;
  };

  HogBlocks(const Target& target, Side rows, Side columns, BlockNorm norm)
      : target_(target),
        loops_(target.find<HogLoops>("hog")),
        rows_(rows),
        columns_(columns),
        norm_(norm) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const HogLoops& loops_;
  Side rows_, columns_;
  BlockNorm norm_;
};

}  // namespace transom
