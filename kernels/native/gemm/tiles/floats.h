// The f32 tile, for every ISA. It reads its rows where they lie, as runs of adjacent elements, and
// extends one chain of fused multiply-adds for each sum.
#pragma once

#include <utility>

#include "gemm/add_product.h"
#include "gemm/float_clamp.h"
#include "gemm/prefetch.h"

namespace transom::TRANSOM_ISA::gemm {

struct FloatTile {
  // Networks' images are often multiples of 7 wide.
  static constexpr int kRows = kLanes == 1 ? 1 : kLanes == 4 ? 4 : kLanes == 8 ? 6 : 7;
  static constexpr Index kColumns = kLanes > 8 ? 32 : 16, kGroup = 1, kDepthStep = 1;
  static constexpr int kVectors = kColumns / kLanes;
  // The most rows that take two panels at once. With AVX-512 loads bind, so that is the usual tile.
  static constexpr int kPairedRows = kLanes == 16 ? 6 : kRows / 2;
};

// The upper half of an f32 whose lower half is zero.
struct bf16 {
  u16 bits;
};

template <class B>
TRANSOM_INLINE F32 load_weights(const void* from) {
  if constexpr (std::is_same_v<B, bf16>) {
    return bit_cast<F32>(load_widened<s16>(from) << 16);
  } else {
    return load_as_float<B>(from);
  }
}

// A block's rows times one or more panels, for one pass along the depth.
struct FloatPanelJob {
  // [run][row]. A tile skips a run whose rows all start at `zeros`.
  const Byte* const* starts;
  Index starts_stride, runs, run_depth;
  const Byte* zeros;
  const Byte* b;
  Index panel_bytes;
  // What the chains start from, and what they are added to at the end. Either may be null. They
  // lie as the sums do: [panel][row][kColumns], with `rows` rows.
  const f32 *chains, *totals;
  f32* sums;
  Index rows;
  // Weights that a later job reads, how far their second panel is, and how many bytes of each a
  // turn of the loop fetches.
  const Byte* ahead;
  Index ahead_panel_bytes, pace;
  // Null unless this pass ends the sums.
  Byte* const* out_rows;
  Index out_offset, addend;
  // Not null if the tiles finish the sums themselves, and store them in `out_rows` instead.
  const OutputStage* stage;
  const Byte* bias;
};

// The steps in depth that one turn of the loop takes.
constexpr int kFloatTurnDepth = kLanes == 1 ? 1 : 4;

// The registers of one tile. More than a panel's `Vectors` reach into the following panels.
template <class B, int Rows, int Vectors>
class FloatSums {
  static constexpr int kPanelVectors = FloatTile::kVectors, kLines = FloatTile::kColumns / 16;
  static constexpr Index kStepBytes = FloatTile::kColumns * kSize<B>;

 public:
  // Does whole tiles from `row` up to `end`.
  [[gnu::flatten]] static void multiply(FloatPanelJob& job, Index row, Index end) {
    const Byte* ahead = job.ahead;
    for (; row < end; row += Rows) {
      if (kLanes > 1 && job.out_rows) fetch_outputs(job, row);
      FloatSums sums;
      if (const f32* from = job.chains) {
        sums.each(job, row, [&](F32& sum, Index at) { sum = load<f32>(from + at); });
      }
      for (Index run = 0; run < job.runs; ++run) sums.add_run(job, run, row, ahead);
      if (const f32* from = job.totals) {
        sums.each(job, row, [&](F32& sum, Index at) { sum += load<f32>(from + at); });
      }
      if (job.stage) {
        sums.finish(job, row);
      } else {
        f32* to = job.sums;
        sums.each(job, row, [&](F32 sum, Index at) { store(to + at, sum); });
      }
    }
    job.ahead = ahead;
  }

 private:
  // A panel crosses the rows in steps that the hardware does not foresee.
  static void fetch_outputs(const FloatPanelJob& job, Index first_row) {
    constexpr int kOutLines = divide_up(Vectors * kSize<F32>, kCacheLineBytes);
    unroll<Rows>([&](int row) {
      const Byte* out = job.out_rows[first_row + row] + job.out_offset;
      prefetch<kOutLines>(out);
      if (job.addend) prefetch<kOutLines>(out + job.addend);
    });
  }

  // As finish_floats.cpp does it, for whole vectors of adjacent f32 and no activation.
  void finish(const FloatPanelJob& job, Index first_row) {
    const FloatClamp clamp(*job.stage);
    const Index out_offset = job.out_offset, addend = job.addend;
    Byte* const* out_rows = job.out_rows + first_row;
    const auto each_vector = [&](const auto& body) {
      unroll<Rows>([&](int row) {
        Byte* out = out_rows[row] + out_offset;
        unroll<Vectors>([&](int at) { body(sums_[row][at], out, at * kSize<F32>); });
      });
    };
    const Byte* bias = job.bias;
    each_vector([&](F32& sum, Byte*, Index at) { sum += load<f32>(bias + at) + 0.f; });
    if (addend) {
      each_vector([&](F32& sum, Byte* out, Index at) { sum += load<f32>(out + at + addend); });
    }
    each_vector([&](F32 sum, Byte* out, Index at) { store(out + at, clamp(sum)); });
  }

  template <class Body>
  void each(const FloatPanelJob& job, Index first_row, const Body& body) {
    const Index rows = job.rows;
    unroll<Rows * Vectors>([&](int at) {
      const int row = at / Vectors, vector = at % Vectors;
      const Index line = vector / kPanelVectors * rows + first_row + row;
      body(sums_[row][vector], line * FloatTile::kColumns + vector % kPanelVectors * kLanes);
    });
  }

  void add_run(const FloatPanelJob& job, Index run, Index first_row, const Byte*& ahead) {
    const Byte* const* starts = job.starts + run * job.starts_stride + first_row;
    if (starts[Rows / 2] == job.zeros) {
      bool is_padding = true;
      for (int row = 0; row < Rows; ++row) is_padding &= starts[row] == job.zeros;
      if (is_padding) return;
    }
    const Byte* rows[Rows];
    unroll<Rows>([&](int row) { rows[row] = starts[row]; });
    const Index depth = job.run_depth, panel_bytes = job.panel_bytes;
    const Byte* b = job.b + run * depth * kStepBytes;
    const auto step = [&](const auto& add) {
      F32 weights[Vectors];
      unroll<Vectors>([&](int vector) {
        weights[vector] = load_weights<B>(b + vector / kPanelVectors * panel_bytes +
                                          vector % kPanelVectors * kLanes * kSize<B>);
      });
      unroll<Rows>([&](int row) {
        unroll<Vectors>([&](int vector) { add(sums_[row][vector], row, weights[vector]); });
      });
      b += kStepBytes;
    };
    const auto step_at = [&](Index at) {
      step([&](F32& sum, int row, F32 weights) {
        add_product(sum, splat(read<f32>(rows[row] + at * kSize<f32>)), weights);
      });
    };
    Index at = 0;
    for (const Index end = depth & -kFloatTurnDepth; at != end; at += kFloatTurnDepth) {
#if defined(TRANSOM_LANE_PRODUCTS)
      // One load serves a row for the whole turn.
      F32 values[Rows];
      unroll<Rows>([&](int row) { values[row] = load<f32>(rows[row] + at * kSize<f32>); });
      [&]<int... Lanes>(std::integer_sequence<int, Lanes...>) {
        (step([&](F32& sum, int row, F32 weights) {
           add_lane_product<Lanes>(sum, values[row], weights);
         }),
         ...);
      }(std::make_integer_sequence<int, kFloatTurnDepth>());
#else
      unroll<kFloatTurnDepth>([&](int next) { step_at(at + next); });
#endif
      // With so few rows, several panels are streams enough for the hardware.
      if constexpr (kLanes > 1 && (Vectors <= kPanelVectors || 2 * Rows > FloatTile::kRows)) {
        prefetch<kLines>(ahead);
        if constexpr (Vectors > kPanelVectors) prefetch<kLines>(ahead + job.ahead_panel_bytes);
      }
      ahead += job.pace;
    }
    for (; at < depth; ++at) step_at(at);
  }

  F32 sums_[Rows][Vectors] = {};
};

}  // namespace transom::TRANSOM_ISA::gemm
