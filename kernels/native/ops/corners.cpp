// fast_score, harris_score and suppress_non_maxima, on tiles that hold their own borders.

#include "core/exports.h"
#include "lanes/pack.h"
#include "ops/detector_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

// ---- fast_score ----

constexpr int kRing = 16, kRadius = 3;
constexpr Index kSines[kRing] = {0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1};

// The `outer` over all runs of nine, of the `inner` within each. Two runs share each run of eight
// that starts at an odd place, and those are built by doubling.
template <class Pixel, class Inner, class Outer>
TRANSOM_INLINE U8 best_run(const Pixel& ring, U8 best, const Inner& inner, const Outer& outer) {
  U8 twos[8], fours[8];
  unroll<8>([&](int i) { twos[i] = inner(ring(2 * i + 1), ring(2 * i + 2)); });
  unroll<8>([&](int i) { fours[i] = inner(twos[i], twos[(i + 1) % 8]); });
  unroll<8>([&](int i) {
    const U8 eight = inner(fours[i], fours[(i + 2) % 8]);
    best = outer(best, inner(eight, outer(ring(2 * i), ring(2 * i + 9))));
  });
  return best;
}

TRANSOM_INLINE U8 fast_scores(const Byte* centre, Index pitch, U8 threshold) {
  const auto ring = [=](int i) {
    return load<u8>(centre + kSines[i % kRing] * pitch + kSines[(i + 4) % kRing]);
  };
  const auto lower = [](U8 a, U8 b) { return min(a, b); };
  const auto higher = [](U8 a, U8 b) { return max(a, b); };
  const U8 x = load<u8>(centre);
  // Every run has one of each two opposite pixels, which rules out most of a photograph.
  const U8 above = subtract_sat(min(max(ring(0), ring(8)), max(ring(4), ring(12))), x);
  const U8 below = subtract_sat(x, max(min(ring(0), ring(8)), min(ring(4), ring(12))));
  if (!any(max(above, below) > threshold)) return U8{};
  const U8 contrast =
      max<U8>(best_run(ring, x, lower, higher) - x, x - best_run(ring, x, higher, lower));
  return contrast > threshold ? U8(contrast - 1) : U8{};
}

[[gnu::flatten]] void fast_score(PaddedTile tile) {
  const U8 threshold = splat(static_cast<u8>(tile.settings[0]));
  for (Index row = 0; row < tile.rows; ++row) {
    const Byte* const centres = tile.inputs[0] + (row + kRadius) * tile.pitch + kRadius;
    for_each_step<kLanesOf<u8>>(tile.count, [&](Index at) {
      store(tile.out + row * tile.out_pitch + at, fast_scores(centres + at, tile.pitch, threshold));
    });
  }
}

// ---- harris_score ----

// Keeps a running sum down each column of the three products, and adds those up across the block.
// `Sum` holds every total exactly.
template <class Gradient, class Sum>
[[gnu::flatten]] void harris_score(PaddedTile tile) {
  using Sums = Pack<Sum, kLanes>;
  const F32 scale = splat(static_cast<f32>(tile.settings[0]));
  const F32 k = splat(static_cast<f32>(tile.settings[1]));
  const Index block = tile.size, length = round_up(tile.count + block - 1, kLanes);
  const auto column = [&](int product, Index at) { return tile.work[product] + at * kSize<Sum>; };
  const auto slide = [&](Index row, const auto& combine) {
    for (Index at = 0; at < length; at += kLanes) {
      const Index offset = row * tile.pitch + at * kSize<Gradient>;
      const Sums gx = load_pack<Sum, Gradient, kLanes>(tile.inputs[0] + offset);
      const Sums gy = load_pack<Sum, Gradient, kLanes>(tile.inputs[1] + offset);
      unroll<3>([&](int i) {
        const Sums product = multiply(i < 2 ? gx : gy, i < 1 ? gx : gy);
        store_pack<Sum>(column(i, at),
                        combine(load_pack<Sum, Sum, kLanes>(column(i, at)), product));
      });
    }
  };

  for (Byte* sums : tile.work) __builtin_memset(sums, 0, length * kSize<Sum>);
  for (Index row = 1 - block; row < tile.rows; ++row) {
    slide(row + block - 1, [](Sums sums, Sums product) { return add(sums, product); });
    if (row < 0) continue;
    for_each_step<kLanes>(tile.count, [&](Index at) {
      Sums totals[3] = {};
      for (Index next = at; next < at + block; ++next) {
        unroll<3>([&](int i) {
          totals[i] = add(totals[i], load_pack<Sum, Sum, kLanes>(column(i, next)));
        });
      }
      const auto mean = [&](int i) { return convert<f32>(totals[i]).of[0] * scale; };
      const F32 a = mean(0), b = mean(1), c = mean(2);
      store(tile.out + row * tile.out_pitch + at * kSize<f32>,
            (a * c - b * b) - k * ((a + c) * (a + c)));
    });
    slide(row, [](Sums sums, Sums product) { return subtract(sums, product); });
  }
}

// ---- suppress_non_maxima ----

template <class T, bool MayTie>
TRANSOM_INLINE auto beats(Vec<T> x, Vec<T> a, Vec<T> b, Vec<T> c, Vec<T> d) {
  const auto one = [x](Vec<T> other) { return MayTie ? x >= other : x > other; };
  if constexpr (kIsFloat<T>) {
    return one(a) & one(b) & one(c) & one(d);
  } else {
    return one(max(max(a, b), max(c, d)));
  }
}

template <class T, bool TiesBefore, bool TiesAfter>
[[gnu::flatten]] void keep_maxima(PaddedTile tile) {
  const Index across = tile.channels * kSize<T>, down = tile.pitch;
  for (Index row = 0; row < tile.rows; ++row) {
    for_each_step<kLanesOf<T>>(tile.count, [&](Index at) {
      const Byte* const centre = tile.inputs[0] + (row + 1) * down + across + at * kSize<T>;
      const auto x = [=](Index offset) { return load<T>(centre + offset); };
      const auto stays =
          beats<T, TiesBefore>(x(0), x(-down - across), x(-down), x(across - down), x(-across)) &
          beats<T, TiesAfter>(x(0), x(across), x(down - across), x(down), x(down + across));
      store<Vec<T>>(tile.out + row * tile.out_pitch + at * kSize<T>, stays ? x(0) : Vec<T>{});
    });
  }
}

template <class T>
void suppress_non_maxima(PaddedTile tile) {
  const bool ties_before = tile.settings[0], ties_after = tile.settings[1];
  if (ties_after) return keep_maxima<T, true, true>(tile);
  return ties_before ? keep_maxima<T, true, false>(tile) : keep_maxima<T, false, false>(tile);
}

template <auto Run>
constexpr DetectorLoops kLoops{Run};

template <class Gradient, class Sum>
consteval Export harris() {
  return exported<Gradient, Gradient, f32, Sum>("harris_response",
                                                kLoops<harris_score<Gradient, Sum>>);
}

template <class T>
consteval Export maxima() {
  return exported<T, T>("suppress_non_maxima", kLoops<suppress_non_maxima<T>>);
}

}  // namespace

TRANSOM_EXPORTS(exported<u8, u8>("fast_score", kLoops<fast_score>), harris<s16, s32>(),
                harris<s16, f64>(), harris<s32, f64>(), maxima<u8>(), maxima<s16>(), maxima<u16>(),
                maxima<s32>(), maxima<f32>());

}  // namespace transom::TRANSOM_ISA
