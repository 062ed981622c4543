// A tile is the innermost loop of a product: a few rows times one panel, summed in registers.
//
//   A, B, Sum        the types of the packed operands and of their sums
//   Vector           a register of sums
//   kRows, kColumns  the most rows, and a panel's columns
//   kGroup           how many steps in depth lie together in a column of a panel (see pack.h)
//   kDepthStep       the depth that one `step` covers
//   step<Rows>(sums, a, a_stride, b)
//
// and, where they apply:
//
//   row_sum(a, depth)       for a B of bytes, whose zero point has to be taken out afterwards
//   kRowGroup, untangle     for registers that mix that many rows; it sorts them out at the end
#pragma once

#include "gemm/exports.h"
#include "gemm/prefetch.h"
#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

template <class Tile>
constexpr int kVectorsPerRow =
    Tile::kColumns * sizeof(typename Tile::Sum) / sizeof(typename Tile::Vector);

template <class Tile>
constexpr int register_rows(int rows) {
  if constexpr (requires { Tile::kRowGroup; }) return round_up(rows, Tile::kRowGroup);
  return rows;
}

// A place in each row of the output that is soon to be written, to be fetched meanwhile.
struct Destinations {
  // Null for none.
  Byte* const* rows;
  Index offset;
};

// Rows of packed `a` times a panel. `depth` is a multiple of the tile's step.
template <class Tile>
struct PanelProduct {
  const typename Tile::A* a;
  Index a_stride, rows;
  const typename Tile::B* b;
  Index depth;
  // [rows][kColumns]
  typename Tile::Sum* sums;
  // Add to the sums, and do not replace them.
  bool resume;
  Destinations destinations = {};
};

// Does tiles of `Rows` from `row` on while they fit, and the rest as one smaller tile. Only the
// first `Columns` sums of a row are stored, so the compiler drops the work for the others.
template <class Tile, Index Columns = Tile::kColumns, int Rows = Tile::kRows>
[[gnu::noinline, gnu::flatten]] void multiply(const PanelProduct<Tile>& job, Index row = 0) {
  using Vector = typename Tile::Vector;
  constexpr int kVectors = kVectorsPerRow<Tile>;
  const Index a_stride = job.a_stride;
  // Panels follow one another in memory, and each tile fetches its share of the next one.
  constexpr Index kStepBytes = Tile::kDepthStep * Tile::kColumns * sizeof(*job.b);
  constexpr int kFetches = divide_up(kStepBytes, kCacheLineBytes * (Rows < Tile::kRows ? 1 : 2));
  const auto* end = job.b + job.depth * Tile::kColumns;
  const Index pace = divide_up(kStepBytes, divide_up(job.rows, Tile::kRows));
  const Byte* ahead = reinterpret_cast<const Byte*>(end) +
                      row / Tile::kRows * (job.depth / Tile::kDepthStep) * pace;
  for (; row + Rows <= job.rows; row += Rows) {
    Vector sums[register_rows<Tile>(Rows)][kVectors];
    unroll<register_rows<Tile>(Rows) * kVectors>(
        [&](int at) { sums[at / kVectors][at % kVectors] = Vector{}; });
    if (const auto& [rows, offset] = job.destinations; rows) {
      for (int at = 0; at < Rows; ++at) prefetch<1>(rows[row + at] + offset);
    }
    const auto* a = job.a + row * a_stride;
    for (const auto* b = job.b; b != end; b += Tile::kDepthStep * Tile::kColumns) {
      Tile::template step<Rows>(sums, a, a_stride, b);
      a += Tile::kDepthStep;
      prefetch<kFetches>(ahead);
      ahead += pace;
    }
    if constexpr (requires { Tile::kRowGroup; }) Tile::template untangle<Rows>(sums);
    auto* to = reinterpret_cast<Vector*>(job.sums + row * Tile::kColumns);
    const auto store_sums = [&](bool add) {
      unroll<Rows * kVectors>([&](int at) {
        if (at % kVectors >= kVectors * Columns / Tile::kColumns) return;
        const Vector made = sums[at / kVectors][at % kVectors];
        to[at] = add ? to[at] + made : made;
      });
    };
    job.resume ? store_sums(true) : store_sums(false);
  }
  if constexpr (Rows > 1) {
    if (row < job.rows) multiply<Tile, Columns, Rows - 1>(job, row);
  }
}

}  // namespace transom::TRANSOM_ISA::gemm
