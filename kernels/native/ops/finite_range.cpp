// The smallest and largest finite floats.

#include "core/exports.h"
#include "lanes/lanes.h"
#include "ops/range_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

// A NaN in `a` loses.
F32 smaller(F32 a, F32 b) { return a < b ? a : b; }
F32 larger(F32 a, F32 b) { return a > b ? a : b; }

template <class T>
[[gnu::flatten]] void widen(const Byte* x, Index count, FloatRange* range) {
  constexpr int kVectors = 4;
  F32 lows[kVectors], highs[kVectors];
  unroll<kVectors>([&](int v) {
    lows[v] = splat(range->low);
    highs[v] = splat(range->high);
  });
  for_each_step<kVectors * kLanes>(count, [&](Index at) {
    unroll<kVectors>([&](int v) {
      const F32 values = load_as_float<T>(x + (at + v * kLanes) * kSize<T>);
      const F32 finite = fma(values, F32{}, values);  // an infinity becomes NaN
      lows[v] = smaller(finite, lows[v]);
      highs[v] = larger(finite, highs[v]);
    });
  });
  unroll<kVectors>([&](int v) {
    lows[0] = smaller(lows[v], lows[0]);
    highs[0] = larger(highs[v], highs[0]);
  });
  range->low = fold_lanes<f32>(lows[0], smaller);
  range->high = fold_lanes<f32>(highs[0], larger);
}

template <class T>
constexpr RangeLoops kLoops{widen<T>};

}  // namespace

TRANSOM_EXPORTS(exported<f32>("finite_range", kLoops<f32>),
                exported<f16>("finite_range", kLoops<f16>));

}  // namespace transom::TRANSOM_ISA
