// The float tile on a left operand that stays where it is. Floats need no conversion, so where a
// pixel has many channels, a table of addresses does as well as a gathered copy.
#pragma once

#include "gemm/blocking.h"
#include "gemm/gather.h"
#include "gemm/tiles/floats.h"

namespace transom::TRANSOM_ISA::gemm {

// A slab of a block's patches, as runs of adjacent elements: one for each tap that it touches.
template <Index MostRows>
class LocatedPatches {
  using Tile = FloatTile;
  static constexpr Index kLeastChannels = 32, kMostDepth = kMostSlabDepth<Tile>, kTurnDepth = 4;
  // The slab's ends may cut a tap each, and its padding is a run too.
  static constexpr Index kMostRuns = kMostDepth / kLeastChannels + 3;

 public:
  // With few rows, the tiles' turns would be too few to fetch the next panel.
  static bool suit(const Product& product, const Block& block) {
    const Image& x = product.x;
    return x.channels.size >= kLeastChannels && x.channels.stride == kSize<f32> &&
           block.rows >= 4 * Tile::kRows;
  }

  void locate(const Product& product, const Block& block, const Slab& slab) {
    const Image &x = product.x, &out = product.out;
    const Taps &down = product.vertical, &across = product.horizontal;
    const auto* zeros = reinterpret_cast<const Byte*>(zeros_);
    fill_runs<f32>(zeros_, 0, 1, min(slab.padded_depth, x.channels.size), 0);
    count_ = 0;
    for (Index at = 0; at < slab.depth; at += runs_[count_++].depth) {
      const Index tap = (slab.first + at) / x.channels.size;
      const Index channel = (slab.first + at) % x.channels.size;
      Run& run = runs_[count_];
      run.depth = min(x.channels.size - channel, slab.depth - at);
      for_each_line(block, out.height.size, out.width.size, [&](const Line& line) {
        const Index y = tap_position(down, line.y, tap / across.count);
        Index column = tap_position(across, line.x, tap % across.count);
        for (Index row = line.row; row < line.row + line.pixels; ++row, column += across.stride) {
          const bool is_inside = contains(x.height, y) && contains(x.width, column);
          run.rows[row] =
              is_inside ? pixel_at(x, line.image, y, column) + channel * kSize<f32> : zeros;
        }
      });
    }
    if (slab.depth == slab.padded_depth) return;
    Run& padding = runs_[count_++];
    padding.depth = slab.padded_depth - slab.depth;
    for (Index row = 0; row < block.rows; ++row) padding.rows[row] = zeros;
  }

  // Does one panel of the columns that remain, with these patches in place of `job.a`, and says how
  // wide it was. The bits are those of gathered patches.
  Index multiply(const PanelProduct<Tile>& job, Index remaining) const {
    const NextPanel next = next_panel(job, kTurnDepth * Tile::kColumns * kSize<f32>);
    if (remaining <= Tile::kColumns / 2) {
      multiply_rows<Tile::kColumns / 2, Tile::kRows>(job, 0, next);
    } else {
      multiply_rows<Tile::kColumns, Tile::kRows>(job, 0, next);
    }
    return Tile::kColumns;
  }

 private:
  struct Run {
    Index depth;
    const Byte* rows[MostRows];
  };

  template <Index Columns, int Rows>
  [[gnu::noinline, gnu::flatten]] void multiply_rows(const PanelProduct<Tile>& job, Index row,
                                                     NextPanel next) const {
    for (; row + Rows <= job.rows; row += Rows) {
      job.destinations.template fetch<Rows>(row);
      TileSums<Tile, Rows> sums;
      const f32* b = job.b;
      for (const Run* run = runs_; run != runs_ + count_; ++run) {
        const Byte* rows[Rows];
        unroll<Rows>([&](int at) { rows[at] = (run->rows + row)[at]; });
        const auto add = [&](Index depth) {
          const auto value_of = [&](int at) { return read<f32>(rows[at] + depth * kSize<f32>); };
          Tile::add_products<Rows>(sums.registers(), value_of, b);
          b += Tile::kColumns;
        };
        const Index depth = run->depth;
        Index at = 0;
        for (; at + kTurnDepth <= depth; at += kTurnDepth) {
          unroll<kTurnDepth>([&](int step) { add(at + step); });
          next.fetch<Tile::kColumns / kStripColumns>();
        }
        for (; at < depth; ++at) add(at);
      }
      sums.template store<Columns>(job.sums + row * Tile::kColumns, job.resume);
    }
    if constexpr (Rows > 1) {
      if (row < job.rows) multiply_rows<Columns, Rows - 1>(job, row, next);
    }
  }

  Run runs_[kMostRuns];
  Index count_;
  f32 zeros_[kMostDepth];
};

}  // namespace transom::TRANSOM_ISA::gemm
