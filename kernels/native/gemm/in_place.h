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
    const Index channels = product.x.channels.size;
    fill_runs<f32>(zeros_, 0, 1, min(slab.padded_depth, channels), 0);
    runs_ = 0;
    for (Index at = 0; at < slab.depth; at += depths_[runs_++]) {
      const Index tap = (slab.first + at) / channels, channel = (slab.first + at) % channels;
      depths_[runs_] = min(channels - channel, slab.depth - at);
      for_each_line(block, product.out.height.size, product.out.width.size, [&](const Line& line) {
        locate_line(product, line, tap, channel, starts_[runs_] + line.row);
      });
    }
    if (slab.depth == slab.padded_depth) return;
    for (Index row = 0; row < block.rows; ++row) starts_[runs_][row] = zeros();
    depths_[runs_++] = slab.padded_depth - slab.depth;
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
  const Byte* zeros() const { return reinterpret_cast<const Byte*>(zeros_); }

  void locate_line(const Product& product, const Line& line, Index tap, Index channel,
                   const Byte** starts) const {
    const Image& x = product.x;
    const Taps& across = product.horizontal;
    const Index y = tap_position(product.vertical, line.y, tap / across.count);
    const Index left = tap_position(across, line.x, tap % across.count);
    const auto is_outside = [&](Index pixel) {
      return !contains(x.height, y) || !contains(x.width, left + pixel * across.stride);
    };
    Index first = 0, last = line.pixels;
    while (first < last && is_outside(first)) starts[first++] = zeros();
    while (first < last && is_outside(last - 1)) starts[--last] = zeros();
    const Index step = across.stride * x.width.stride;
    const Byte* origin = pixel_at(x, line.image, y, left) + channel * kSize<f32>;
    for (Index pixel = first; pixel < last; ++pixel) starts[pixel] = origin + pixel * step;
  }

  template <Index Columns, int Rows>
  [[gnu::noinline, gnu::flatten]] void multiply_rows(const PanelProduct<Tile>& job, Index row,
                                                     NextPanel next) const {
    for (; row + Rows <= job.rows; row += Rows) {
      job.destinations.template fetch<Rows>(row);
      TileSums<Tile, Rows> sums;
      const f32* b = job.b;
      const Byte* const* starts = starts_[0] + row;
      for (Index run = 0; run < runs_; ++run, starts += MostRows) {
        const Byte* rows[Rows];
        unroll<Rows>([&](int at) { rows[at] = starts[at]; });
        const auto add = [&](Index depth) {
          const auto value_of = [&](int at) { return read<f32>(rows[at] + depth * kSize<f32>); };
          Tile::add_products<Rows>(sums.registers(), value_of, b);
          b += Tile::kColumns;
        };
        const Index depth = depths_[run];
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

  const Byte* starts_[kMostRuns][MostRows];
  Index depths_[kMostRuns];
  Index runs_;
  f32 zeros_[kMostDepth];
};

}  // namespace transom::TRANSOM_ISA::gemm
