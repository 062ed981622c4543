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
//   kSlabDepth              for a tile that can stream its panel from the second-level cache
//   kStepsAtOnce            steps in one turn of the loop, if the loop's own instructions matter
#pragma once

#include "gemm/prefetch.h"
#include "gemm/product.h"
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

  template <int Rows, Index Columns>
  TRANSOM_INLINE void fetch(Index first_row) const {
    constexpr int kLines = divide_up(Columns, kStripColumns);
    if (rows) unroll<Rows>([&](int at) { prefetch<kLines>(rows[first_row + at] + offset); });
  }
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

template <class Tile>
constexpr int steps_at_once() {
  if constexpr (requires { Tile::kStepsAtOnce; }) return Tile::kStepsAtOnce;
  return 1;
}

// The registers that hold a tile's sums.
template <class Tile, int Rows>
class TileSums {
  using Vector = typename Tile::Vector;
  static constexpr int kVectors = kVectorsPerRow<Tile>;

 public:
  TRANSOM_INLINE TileSums() {
    unroll<register_rows<Tile>(Rows) * kVectors>(
        [&](int at) { sums_[at / kVectors][at % kVectors] = Vector{}; });
  }

  TRANSOM_INLINE auto& registers() { return sums_; }

  template <int Steps>
  TRANSOM_INLINE void add(const typename Tile::A* a, Index a_stride, const typename Tile::B* b) {
    // Clang's `flatten` does not reach this far.
    unroll<Steps>([&](int step) __attribute__((always_inline)) {
      const Index depth = step * Tile::kDepthStep;
      Tile::template step<Rows>(sums_, a + depth, a_stride, b + depth * Tile::kColumns);
    });
  }

  // Only the first `Columns` sums of a row are stored, so the compiler drops the work for the rest.
  template <Index Columns>
  TRANSOM_INLINE void store(typename Tile::Sum* place, bool resume) {
    if constexpr (requires { Tile::kRowGroup; }) Tile::template untangle<Rows>(sums_);
    auto* to = reinterpret_cast<Vector*>(place);
    const auto store_all = [&](bool add) {
      unroll<Rows * kVectors>([&](int at) {
        if (at % kVectors >= kVectors * Columns / Tile::kColumns) return;
        const Vector made = sums_[at / kVectors][at % kVectors];
        to[at] = add ? to[at] + made : made;
      });
    };
    resume ? store_all(true) : store_all(false);
  }

 private:
  Vector sums_[register_rows<Tile>(Rows)][kVectors];
};

// How much of a panel one turn of the inner loop reads.
template <class Tile>
constexpr Index kTurnBytes =
    steps_at_once<Tile>() * Tile::kDepthStep * Tile::kColumns * sizeof(typename Tile::B);

// Panels follow one another in memory, and each tile fetches its share of the next one.
struct NextPanel {
  const Byte* place;
  // In bytes a turn.
  Index pace;

  template <int Lines>
  TRANSOM_INLINE void fetch() {
    prefetch<Lines>(place);
    place += pace;
  }
};

template <class Tile>
TRANSOM_INLINE NextPanel next_panel(const PanelProduct<Tile>& job, Index turn_bytes) {
  return {reinterpret_cast<const Byte*>(job.b + job.depth * Tile::kColumns),
          divide_up(turn_bytes, divide_up(job.rows, Tile::kRows))};
}

// Does tiles of `Rows` from `row` on while they fit, and the rest as one smaller tile. A turn
// fetches `Lines` cache lines.
template <class Tile, Index Columns, int Rows, int Lines>
[[gnu::noinline, gnu::flatten]] void multiply_rows(const PanelProduct<Tile>& job, Index row,
                                                   NextPanel next) {
  constexpr int kSteps = steps_at_once<Tile>();
  constexpr Index kTurnDepth = kSteps * Tile::kDepthStep;
  const auto [first_a, a_stride, rows, panel, depth, all_sums, resume, destinations] = job;
  const auto* end_of_turns = panel + (depth - depth % kTurnDepth) * Tile::kColumns;
  const auto* end = panel + depth * Tile::kColumns;
  for (; row + Rows <= rows; row += Rows) {
    destinations.template fetch<Rows, Columns>(row);
    TileSums<Tile, Rows> sums;
    const auto* a = first_a + row * a_stride;
    const auto* b = panel;
    for (; b != end_of_turns; a += kTurnDepth, b += kTurnDepth * Tile::kColumns) {
      sums.template add<kSteps>(a, a_stride, b);
      next.fetch<Lines>();
    }
    for (; kSteps > 1 && b != end; a += Tile::kDepthStep, b += Tile::kDepthStep * Tile::kColumns) {
      sums.template add<1>(a, a_stride, b);
    }
    sums.template store<Columns>(all_sums + row * Tile::kColumns, resume);
  }
  if constexpr (Rows > 1) {
    constexpr int kAllLines = divide_up(kTurnBytes<Tile>, kCacheLineBytes);
    if (row < rows) multiply_rows<Tile, Columns, Rows - 1, kAllLines>(job, row, next);
  }
}

// Makes the first `Columns` sums of each row.
template <class Tile, Index Columns = Tile::kColumns>
TRANSOM_INLINE void multiply(const PanelProduct<Tile>& job) {
  constexpr int kAllLines = divide_up(kTurnBytes<Tile>, kCacheLineBytes);
  const NextPanel next = next_panel(job, kTurnBytes<Tile>);
  if (next.pace <= kCacheLineBytes) {
    multiply_rows<Tile, Columns, Tile::kRows, 1>(job, 0, next);
  } else {
    multiply_rows<Tile, Columns, Tile::kRows, kAllLines>(job, 0, next);
  }
}

// Makes at least the first `columns` sums of each row.
template <class Tile, Index Columns = Tile::kColumns>
TRANSOM_INLINE void multiply_up_to(const PanelProduct<Tile>& job, Index columns) {
  constexpr Index kFewer = Columns - min(Tile::kColumns / 2, kStripColumns);
  if constexpr (kFewer > 0) {
    if (columns <= kFewer) return multiply_up_to<Tile, kFewer>(job, columns);
  }
  multiply<Tile, Columns>(job);
}

// Does `Panels` panels, whose sums follow one another too, for so few rows that reading the panels
// is most of the work. Several streams come faster than one that is fetched ahead.
template <class Tile, int Panels, int Rows = Tile::kRows / Panels>
[[gnu::noinline, gnu::flatten]] void multiply_side_by_side(const PanelProduct<Tile>& job) {
  if constexpr (Rows > 1) {
    if (job.rows < Rows) return multiply_side_by_side<Tile, Panels, Rows - 1>(job);
  }
  TileSums<Tile, Rows> sums[Panels];
  for (Index at = 0; at < job.depth; at += Tile::kDepthStep) {
    unroll<Panels>([&](int panel) __attribute__((always_inline)) {
      const auto* b = job.b + (panel * job.depth + at) * Tile::kColumns;
      sums[panel].template add<1>(job.a + at, job.a_stride, b);
    });
  }
  unroll<Panels>([&](int panel) {
    sums[panel].template store<Tile::kColumns>(job.sums + panel * Rows * Tile::kColumns,
                                               job.resume);
  });
}

}  // namespace transom::TRANSOM_ISA::gemm
