// The range of the finite floats, and their quantization.

#include "lanes/fetch.h"
#include "ops/quantize_dynamic_loops.h"
#include "ops/rows.h"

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
    fetch_ahead<kVectors * kLanes * kSize<T>>(x + at * kSize<T>);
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

// A finite value is within 256 steps, so a product with the reciprocal is within 2^-14 of the
// quotient. Only what is that near a tie, or is not finite, has to wait for a division.
template <class T>
[[gnu::flatten]] void quantize(const Byte* x, Byte* out, Index count, f32 scale, s32 zero_point) {
  static_assert(kNarrowingStep <= DynamicLoops::kLeastElements);
  constexpr f32 kFarthest = 0.5f - 0x1p-13f;
  const f32 reciprocal = 1 / scale;
  for_each_step<kNarrowingStep>(count, [&](Index at) {
    fetch_ahead<kNarrowingStep * kSize<T>>(x + at * kSize<T>),
        fetch_ahead<kNarrowingStep>(out + at);
    const auto values_at = [&](Index lane) { return load_as_float<T>(x + (at + lane) * kSize<T>); };
    Vec<u32> farthest{};  // as bits, a NaN is above any square
    store_narrowed<u8>(out + at, [&](Index lane) {
      const F32 steps = values_at(lane) * reciprocal;
      const S32 whole = round_small(steps);
      const F32 rest = steps - to_float(whole);
      farthest = max(farthest, bit_cast<Vec<u32>>(rest * rest));
      return whole + zero_point;
    });
    if (!any(farthest > bit_cast<u32>(kFarthest * kFarthest))) [[likely]]
      return;
    store_narrowed<u8>(out + at, [&](Index lane) {
      const F32 values = values_at(lane), steps = (values == values ? values : F32{}) / scale;
      return round_small(larger(smaller(steps, splat(256.f)), splat(-256.f))) + zero_point;
    });
  });
}

template <class T>
constexpr DynamicLoops kLoops{widen<T>, quantize<T>};

}  // namespace

TRANSOM_EXPORTS(exported<f32>("quantize_dynamic", kLoops<f32>),
                exported<f16>("quantize_dynamic", kLoops<f16>));

}  // namespace transom::TRANSOM_ISA
