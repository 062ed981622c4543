// The f32 tile, for every ISA. It reads its rows where they lie, as runs of adjacent elements, and
// extends one chain of fused multiply-adds for each sum.
#pragma once

#include "gemm/prefetch.h"
#include "gemm/widest.h"

namespace transom::TRANSOM_ISA::gemm {

struct FloatTile {
  // Networks' images are often multiples of 7 wide.
  static constexpr int kRows = kWidth == 1 ? 1 : kWidth == 4 ? 4 : kWidth == 8 ? 6 : 7;
  static constexpr Index kColumns = kWidth > 8 ? 32 : 16, kGroup = 1, kDepthStep = 1;
  static constexpr int kVectors = kColumns / kWidth;
};

// A tile's share of one pass along the depth. Sums lie as [panel][row][kColumns].
struct FloatTileJob {
  // [run][row]. A run whose rows all start at `zeros` is skipped.
  const Byte* const* starts;
  Index starts_stride, runs, run_depth;
  const Byte* zeros;
  const Byte* b;
  Index panel_bytes;
  // What the chains start from, and what they are added to at the end. Either may be null.
  const f32 *chains, *totals;
  f32* sums;
  // Weights that a later job reads, and how many bytes of them a turn of the loop fetches.
  const Byte* ahead;
  Index pace;
};

// The steps in depth that one turn of the loop takes.
constexpr int kFloatTurnDepth = kWidth == 1 ? 1 : 4;

// More than a panel's `Vectors` reach into the following panels. Returns how far it has fetched.
template <class B, int Rows, int Vectors>
[[gnu::flatten]] const Byte* multiply_floats(const FloatTileJob& job) {
  constexpr int kPanelVectors = FloatTile::kVectors;
  constexpr Index kStepBytes = FloatTile::kColumns * kSize<B>;
  constexpr bool kFetches = Vectors <= kPanelVectors && kWidth > 1;
  WideFloats sums[Rows][Vectors] = {};
  const auto each_sum = [&](const auto& body) {
    unroll<Rows * Vectors>([&](int at) {
      const int row = at / Vectors, vector = at % Vectors;
      const int line = vector / kPanelVectors * Rows + row;
      body(sums[row][vector], line * FloatTile::kColumns + vector % kPanelVectors * kWidth);
    });
  };
  if (const f32* chains = job.chains) {
    each_sum([&](WideFloats& sum, Index at) { sum = read<WideFloats>(chains + at); });
  }

  const Byte *b = job.b, *ahead = job.ahead;
  const Index depth = job.run_depth, panel_bytes = job.panel_bytes, pace = job.pace;
  for (Index run = 0; run < job.runs; ++run) {
    const Byte* rows[Rows];
    unroll<Rows>([&](int row) { rows[row] = job.starts[run * job.starts_stride + row]; });
    bool is_padding = true;
    unroll<Rows>([&](int row) { is_padding = is_padding && rows[row] == job.zeros; });
    if (is_padding) {
      b += depth * kStepBytes;
      continue;
    }
    const auto step = [&](Index at) {
      WideFloats weights[Vectors];
      unroll<Vectors>([&](int vector) {
        weights[vector] = load_wide<B>(b + vector / kPanelVectors * panel_bytes +
                                       vector % kPanelVectors * kWidth * kSize<B>);
      });
      unroll<Rows>([&](int row) {
        const WideFloats value = read<f32>(rows[row] + at * kSize<f32>) - WideFloats{};
        unroll<Vectors>(
            [&](int vector) { add_product(sums[row][vector], value, weights[vector]); });
      });
      b += kStepBytes;
    };
    Index at = 0;
    for (const Index end = depth - depth % kFloatTurnDepth; at != end; at += kFloatTurnDepth) {
      unroll<kFloatTurnDepth>([&](int next) { step(at + next); });
      if constexpr (kFetches) prefetch<FloatTile::kColumns / 16>(ahead);
      ahead += pace;
    }
    for (; at < depth; ++at) step(at);
  }

  if (const f32* totals = job.totals) {
    each_sum([&](WideFloats& sum, Index at) { sum += read<WideFloats>(totals + at); });
  }
  f32* to = job.sums;
  each_sum([&](WideFloats sum, Index at) { store(to + at, sum); });
  return ahead;
}

}  // namespace transom::TRANSOM_ISA::gemm
