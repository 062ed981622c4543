// Running sums, in the order of ops/reduce/cumsum.py. The integers are `exclusive` and `reverse`.

#include "core/checkpoint.h"
#include "ops/folds.h"
#include "ops/line_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kRun = 32;

// Of a line, or of a vector of lines. Integers have no order to keep.
template <class Total, class V>
class Running {
 public:
  template <bool Exclusive>
  V next(V term) {
    const V before = run_;
    run_ += term;
    const V own = Exclusive ? before : run_;
    return kIsFloat<Total> ? blocks_ + (runs_ + own) : own;
  }

  void end_run(bool ends_block) {
    if constexpr (kIsFloat<Total>) {
      runs_ += run_;
      run_ = V{};
      if (!ends_block) return;
      blocks_ += runs_;
      runs_ = V{};
    }
  }

 private:
  V blocks_{}, runs_{}, run_{};
};

// Calls `run(first, count, step, ends_block)` for each run of a line in turn.
template <class Run>
TRANSOM_INLINE void for_each_run(Index length, bool reverse, const Run& run) {
  const Index runs = divide_up(length, kRun);
  for (Index done = 0; done < runs; ++done) {
    const Index begin = (reverse ? runs - 1 - done : done) * kRun, end = min(begin + kRun, length);
    if (done % 256 == 255) checkpoint();
    run(reverse ? end - 1 : begin, end - begin, reverse ? -1 : 1,
        (reverse ? begin : end) % kBlockTerms == 0);
  }
}

// One sum waits for the last, but the next run's do not, so the core overlaps them.
template <class Total, class In, bool Exclusive>
[[gnu::flatten]] void along_rows(const LineBlock block, bool reverse) {
  for (Index row = 0; row < block.rows; ++row) {
    const Byte* const x = block.inputs[0].data + row * block.inputs[0].pitch;
    Byte* const out = block.out.data + row * block.out.pitch;
    Running<Total, Total> sum;
    for_each_run(block.columns, reverse, [&](Index at, Index count, Index step, bool ends_block) {
#pragma GCC unroll 4
      for (; count > 0; --count, at += step)
        store(out + at * kSize<Total>, sum.template next<Exclusive>(read<In>(x + at * kSize<In>)));
      sum.end_run(ends_block);
    });
  }
}

template <class Total, class In, bool Exclusive>
[[gnu::flatten]] void down_columns(const LineBlock block, bool reverse) {
  constexpr Index kWidth = kLanesOf<Total>, kStrip = 4096 / kSize<Total>;
  // The hardware does not follow a strip from row to row.
  const Index ahead = reverse ? -2 : 2;
  for (Index left = 0; left < block.columns; left += kStrip) {
    Running<Total, Vec<Total>> sums[kStrip / kWidth];
    const Index vectors = divide_up(min(kStrip, block.columns - left), kWidth);
    for_each_run(block.rows, reverse, [&](Index row, Index count, Index step, bool ends_block) {
      for (; count > 0; --count, row += step) {
        const Byte* const x = block.inputs[0].data + row * block.inputs[0].pitch;
        Byte* const out = block.out.data + row * block.out.pitch;
        for (Index v = 0; v < vectors; ++v) {
          const Index at = min(left + v * kWidth, block.columns - kWidth);
          __builtin_prefetch(x + ahead * block.inputs[0].pitch + at * kSize<In>);
          __builtin_prefetch(out + ahead * block.out.pitch + at * kSize<Total>);
          store(out + at * kSize<Total>,
                sums[v].template next<Exclusive>(load_as<Total, In>(x + at * kSize<In>)));
        }
      }
      for (Index v = 0; v < vectors; ++v) sums[v].end_run(ends_block);
    });
  }
}

template <auto Inclusive, auto Exclusive>
void either(const LineBlock& block, const MapConstants& constants) {
  (constants.integers[0] ? Exclusive : Inclusive)(block, constants.integers[1]);
}

template <class Total, class In>
constexpr LineLoops kLoops{3, either<along_rows<Total, In, false>, along_rows<Total, In, true>>,
                           either<down_columns<Total, In, false>, down_columns<Total, In, true>>,
                           true};

template <class Total, class In = Total>
consteval Export cumsum() {
  return exported<Total, In>("cumsum", kLoops<Total, In>);
}

}  // namespace

TRANSOM_EXPORTS(cumsum<f32>(), cumsum<f64>(), cumsum<s32>(), cumsum<s64>(), cumsum<s64, s32>(),
                cumsum<s64, u8>());

}  // namespace transom::TRANSOM_ISA
