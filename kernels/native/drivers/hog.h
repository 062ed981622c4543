// The two last steps of hog. See ops/vision/features/hog.py.
#pragma once

#include "core/kernel.h"
#include "core/target.h"
#include "ops/hog_loops.h"

namespace transom {

class HogCells final : public Kernel {
 public:
  HogCells(const Target& target, Index height, Index width, Index bins, Index turn);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  void vote(const Byte* magnitudes, const Byte* phases, Index cells, u64* tallies) const;
  void finish(const u64* tallies, Index cells, f32* values) const;

  Target target_;
  Index height_, width_, bins_, turn_;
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
