// The integer tile for AMX. Four registers hold its sums, two its rows and two its columns.
//
// Only `gemm/amx.cpp` can use it: its sums are not in vector registers, as tile.h would have them.
#pragma once

#include "gemm/tiles/amx_registers.h"
#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

// The layout of `b`, in which a step of a panel is one register.
struct AmxPanel {
  using B = s8;
  static constexpr Index kColumns = 16, kGroup = 4, kDepthStep = amx::kRowBytes;
};

// Up to two registers' worth of rows times one or two panels.
class AmxTile {
 public:
  static constexpr Index kRows = 2 * amx::kRows, kColumns = 2 * AmxPanel::kColumns;
  static constexpr Index kDepthStep = AmxPanel::kDepthStep;

  // Has to precede the tiles that have this many rows. A shorter register takes less time.
  TRANSOM_INLINE static void shape_registers(Index rows) {
    const Index upper = min(rows, amx::kRows), lower = max<Index>(rows - amx::kRows, 1);
    amx::shape({upper, upper, lower, lower, upper, lower, amx::kRows, amx::kRows});
  }

  // `depth` is a multiple of a step.
  TRANSOM_INLINE AmxTile(const u8* a, Index a_stride, Index rows, const s8* b, Index depth,
                         Index columns)
      : a_(a),
        a_stride_(a_stride),
        b_(b),
        panel_bytes_(depth * AmxPanel::kColumns),
        is_tall_(rows > amx::kRows),
        is_wide_(columns > AmxPanel::kColumns) {
    amx::clear<kUpperLeft>();
    amx::clear<kUpperRight>();
    amx::clear<kLowerLeft>();
    amx::clear<kLowerRight>();
  }

  // Each load comes as late as it can, since it waits for the last use of its register.
  TRANSOM_INLINE void step() {
    amx::load<kUpper>(a_, a_stride_);
    amx::load<kLeft>(b_, amx::kRowBytes);
    amx::add_products<kUpperLeft, kUpper, kLeft>();
    if (is_wide_) {
      amx::load<kRight>(b_ + panel_bytes_, amx::kRowBytes);
      amx::add_products<kUpperRight, kUpper, kRight>();
    }
    if (is_tall_) {
      amx::load<kLower>(a_ + amx::kRows * a_stride_, a_stride_);
      amx::add_products<kLowerLeft, kLower, kLeft>();
      if (is_wide_) amx::add_products<kLowerRight, kLower, kRight>();
    }
    a_ += kDepthStep;
    b_ += kDepthStep * AmxPanel::kColumns;
  }

  TRANSOM_INLINE void store(s32 (&sums)[kRows][kColumns]) const {
    amx::store<kUpperLeft>(sums[0], sizeof sums[0]);
    if (is_wide_) amx::store<kUpperRight>(sums[0] + AmxPanel::kColumns, sizeof sums[0]);
    if (!is_tall_) return;
    amx::store<kLowerLeft>(sums[amx::kRows], sizeof sums[0]);
    if (is_wide_) amx::store<kLowerRight>(sums[amx::kRows] + AmxPanel::kColumns, sizeof sums[0]);
  }

 private:
  enum Register { kUpperLeft, kUpperRight, kLowerLeft, kLowerRight, kUpper, kLower, kLeft, kRight };

  const u8* a_;
  Index a_stride_;
  const s8* b_;
  Index panel_bytes_;
  bool is_tall_, is_wide_;
};

}  // namespace transom::TRANSOM_ISA::gemm
