// convert_color, as ops/vision/color_planes.py defines it.

#include "lanes/pixels.h"

#include "core/exports.h"
#include "lanes/fetch.h"
#include "ops/pixel_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

static_assert(kPixels <= kLeastPixels);

using enum Colors;

consteval bool is_yuv(Colors colors) { return colors >= kYuv444; }
consteval int channels_of(Colors colors) { return colors == kRgba ? 4 : colors == kRgb ? 3 : 1; }

struct Rgba {
  Bytes r, g, b, a = splat(~u32{0});
};

struct Chroma {
  Bytes u, v;
};

// ---- Loads and stores ----

constexpr u32 kEvenBytes = 0x00FF00FF;

template <Colors Source>
TRANSOM_INLINE Rgba load_rgba(const ColorRows& p, Index row, Index at) {
  constexpr int C = channels_of(Source);
  const auto [of] = load_pixels<C>(p.planes[kFromPixels][row] + at * C);
  Rgba pixels{of[0], of[1 % C], of[2 % C]};
  if (p.source_is_swapped) pixels = {of[2 % C], of[1 % C], of[0]};
  if constexpr (C == 4) pixels.a = of[3];
  return pixels;
}

template <Colors Target>
TRANSOM_INLINE void store_rgba(const ColorRows& p, Index row, Index at, Rgba pixels) {
  if (p.target_is_swapped) pixels = {pixels.b, pixels.g, pixels.r, pixels.a};
  Byte* to = p.planes[kToPixels][row] + at * channels_of(Target);
  if constexpr (Target == kRgba) {
    store_pixels<4>(to, {pixels.r, pixels.g, pixels.b, pixels.a}, p.streams);
  } else {
    store_pixels<3>(to, {pixels.r, pixels.g, pixels.b}, p.streams);
  }
}

template <Colors Source>
TRANSOM_INLINE Bytes load_luma(const ColorRows& p, Index row, Index at) {
  if constexpr (Source == kYuv422) {
    const auto [of] = load_pixels<2>(p.planes[kFromPixels][row] + 2 * at);
    return p.source_is_swapped ? of[1] : of[0];
  }
  return load<u32>(p.planes[kFromPixels][row] + at);
}

// U and then V, for each pair of pixels.
template <Colors Source>
TRANSOM_INLINE Bytes load_pairs(const ColorRows& p, Index row, Index at) {
  if constexpr (Source == kYuv422) {
    const auto [of] = load_pixels<2>(p.planes[kFromPixels][row] + 2 * at);
    return p.source_is_swapped ? of[0] : of[1];
  }
  const Bytes pairs = load<u32>(p.planes[kFromChroma][row] + at);
  return p.source_is_swapped ? (pairs >> 8 & kEvenBytes) | (pairs & kEvenBytes) << 8 : pairs;
}

// At full width.
template <Colors Source>
TRANSOM_INLINE Chroma load_chroma(const ColorRows& p, Index row, Index at) {
  if constexpr (Source == kYuv444) {
    const auto [of] = load_pixels<2>(p.planes[kFromChroma][row] + 2 * at);
    return p.source_is_swapped ? Chroma{of[1], of[0]} : Chroma{of[0], of[1]};
  }
  const Bytes pairs = load_pairs<Source>(p, row, at);
  const Bytes u = pairs & kEvenBytes, v = pairs & ~kEvenBytes;
  return {u | u << 8, v | v >> 8};
}

TRANSOM_INLINE Bytes halve(Bytes upper, Bytes lower) {
  const auto across = [](Bytes row) {
    return ((row & kEvenBytes) + (row >> 8 & kEvenBytes) + 0x10001) >> 1 & kEvenBytes;
  };
  return (across(upper) + across(lower)) >> 1 & kEvenBytes;
}

// Stores what `compute(row)` gives at full width.
template <Colors Target, class Compute>
TRANSOM_INLINE void store_chroma(const ColorRows& p, Index at, const Compute& compute) {
  Chroma upper{}, lower{};
  for (Index row = 0; row < p.rows; ++row) {
    upper = lower;
    lower = compute(row);
    if (p.target_is_swapped) lower = {lower.v, lower.u};
    if constexpr (Target == kYuv444)
      store_pixels<2>(p.planes[kToChroma][row] + 2 * at, {lower.u, lower.v});
  }
  if constexpr (Target == kYuv420) {
    store(p.planes[kToChroma][0] + at, halve(upper.u, lower.u) | halve(upper.v, lower.v) << 8);
  }
}

// ---- Arithmetic. Every result has 20 bits of fraction, which `narrow` drops. ----

// `level`, and the half that makes a floor round to nearest.
consteval s32 rounded(s32 level) { return (2 * level + 1) << (kFractionBits - 1); }

struct Opencv {
  static S32 y(S32 r, S32 g, S32 b) { return r * 269484 + g * 528482 + b * 102760 + rounded(16); }
  static S32 u(S32 r, S32 g, S32 b) {
    return r * -155188 + g * -305135 + b * 460324 + rounded(128);
  }
  static S32 v(S32 r, S32 g, S32 b) { return r * 460324 + g * -385875 + b * -74448 + rounded(128); }

  // A colour is the `sum` of one term from luma and one from chroma, which neighbours share.
  using Term = S32;
  static Bytes lifted(Bytes y) { return subtract_bytes(y, 16); }
  static Term luma(S32 y) { return y * 1220542; }
  static Term red(S32, S32 v) { return v * 1673527 + (rounded(0) - 128 * 1673527); }
  static Term green(S32 u, S32 v) {
    return v * -852492 + u * -409993 + (rounded(0) + 128 * (852492 + 409993));
  }
  static Term blue(S32 u, S32) { return u * 2116026 + (rounded(0) - 128 * 2116026); }
  static S32 sum(Term a, Term b) { return a + b; }
};

struct Acl {
  // The floor of a value that is not negative is its truncation, and the others clamp to 0 anyway.
  static S32 fixed(F32 value) { return round_small(floor(value)) << kFractionBits; }
  static F32 exact_y(S32 r, S32 g, S32 b) {
    return to_float(r) * 0.2126f + to_float(g) * 0.7152f + to_float(b) * 0.0722f;
  }
  static S32 y(S32 r, S32 g, S32 b) { return fixed(exact_y(r, g, b)); }
  static S32 u(S32 r, S32 g, S32 b) {
    return fixed((to_float(b) - exact_y(r, g, b)) * 0.5389f + 128);
  }
  static S32 v(S32 r, S32 g, S32 b) {
    return fixed((to_float(r) - exact_y(r, g, b)) * 0.635f + 128);
  }

  using Term = F32;
  static Bytes lifted(Bytes y) { return y; }
  static Term luma(S32 y) { return to_float(y); }
  static Term red(S32, S32 v) { return to_float(v - 128) * 1.5748f; }
  static Term green(S32 u, S32 v) {
    return -(to_float(u - 128) * 0.1873f + to_float(v - 128) * 0.4681f);
  }
  static Term blue(S32 u, S32) { return to_float(u - 128) * 1.8556f; }
  static S32 sum(Term a, Term b) { return fixed(a + b); }
};

struct WideRgb {
  explicit WideRgb(const Rgba& pixels)
      : r(widen(pixels.r)), g(widen(pixels.g)), b(widen(pixels.b)) {}

  template <auto Formula>
  S32 quarter(int q) const {
    return Formula(r.of[q], g.of[q], b.of[q]);
  }

  template <auto Formula>
  Bytes all() const {
    return narrow(each_quarter([&](int q) { return quarter<Formula>(q); }));
  }

  Quarters r, g, b;
};

// ---- One step of each kind of conversion ----

template <Colors Source, Colors Target, class Rules>
void decode(const ColorRows& p, Index at) {
  Quarters u, v;
  if constexpr (Source == kYuv444) {
    const Chroma chroma = load_chroma<kYuv444>(p, 0, at);
    u = widen(chroma.u), v = widen(chroma.v);
  } else {
    const Quarters pairs = widen(load_pairs<Source>(p, 0, at));
    u = each_quarter([&](int q) { return pairs.of[q & 2]; });
    v = each_quarter([&](int q) { return pairs.of[q | 1]; });
  }
  typename Rules::Term terms[3][4];
  unroll<4>([&](int q) {
    terms[0][q] = Rules::red(u.of[q], v.of[q]);
    terms[1][q] = Rules::green(u.of[q], v.of[q]);
    terms[2][q] = Rules::blue(u.of[q], v.of[q]);
  });
  for (Index row = 0; row < (Source == kYuv420 ? 2 : 1); ++row) {
    const Quarters y = widen(Rules::lifted(load_luma<Source>(p, row, at)));
    const auto channel = [&](int c) {
      return narrow(
          each_quarter([&](int q) { return Rules::sum(Rules::luma(y.of[q]), terms[c][q]); }));
    };
    store_rgba<Target>(p, row, at, {channel(0), channel(1), channel(2)});
  }
}

template <Colors Source, Colors Target, class Rules>
void encode(const ColorRows& p, Index at) {
  const auto with_luma = [&](Index row) {
    const WideRgb rgb(load_rgba<Source>(p, row, at));
    store(p.planes[kToPixels][row] + at, rgb.all<Rules::y>());
    return rgb;
  };
  if constexpr (Target == kGray && std::is_same_v<Rules, Opencv>) {
    constexpr int C = channels_of(Source);
    const auto weights =
        p.source_is_swapped ? Weights{3735, 19235, 9798} : Weights{9798, 19235, 3735};
    store(p.planes[kToPixels][0] + at, weigh_pixels<C>(p.planes[kFromPixels][0] + at * C, weights));
  } else if constexpr (Target == kGray) {
    with_luma(0);
  } else if constexpr (Target == kYuv420 && std::is_same_v<Rules, Opencv>) {
    const WideRgb rgb = with_luma(0);
    Quarters pairs = each_quarter(
        [&](int q) { return q % 2 ? rgb.quarter<Rules::v>(q - 1) : rgb.quarter<Rules::u>(q); });
    if (p.target_is_swapped) pairs = each_quarter([&](int q) { return pairs.of[q ^ 1]; });
    store(p.planes[kToChroma][0] + at, narrow(pairs));
    with_luma(1);
  } else {
    store_chroma<Target>(p, at, [&](Index row) {
      const WideRgb rgb = with_luma(row);
      return Chroma{rgb.all<Rules::u>(), rgb.all<Rules::v>()};
    });
  }
}

template <Colors Source, Colors Target>
void repack(const ColorRows& p, Index at) {
  if constexpr (is_yuv(Source)) {
    store_chroma<Target>(p, at, [&](Index row) {
      store(p.planes[kToPixels][row] + at, load_luma<Source>(p, row, at));
      return load_chroma<Source>(p, row, at);
    });
  } else {
#if defined(TRANSOM_WIDE_LANES)
    if (Source == kRgb && Target == kRgb && p.source_is_swapped != p.target_is_swapped) {
      return reverse_thirds(p.planes[kFromPixels][0] + 3 * at, p.planes[kToPixels][0] + 3 * at,
                            p.streams);
    }
#endif
    store_rgba<Target>(p, 0, at, load_rgba<Source>(p, 0, at));
  }
}

// Pairs of rows are runs that keep restarting, so the next pair is fetched meanwhile.
template <Colors Side, bool InPairs>
TRANSOM_INLINE void fetch_pixels(Byte* const (&rows)[2], Index at) {
  constexpr Index kPixelBytes = Side == kYuv422 ? 2 : channels_of(Side);
  if constexpr (!InPairs) {
    fetch_ahead<kPixels * kPixelBytes>(rows[0] + at * kPixelBytes);
  } else {
    for (const Byte* row : rows)
      fetch_ahead<kPixels * kPixelBytes>(row + at * kPixelBytes, 2 * (rows[1] - rows[0]));
  }
}

// The last step overlaps the one before it. It starts at an even pixel if the count is even.
template <Colors Source, Colors Target, auto Step>
[[gnu::flatten]] void convert(const ColorRows& rows) {
  const ColorRows p = rows;  // which no store can change
  constexpr bool kInPairs = Source == kYuv420 || Target == kYuv420;
  for (Index at = 0; at < p.count; at += kPixels) {
    fetch_pixels<Source, kInPairs>(p.planes[kFromPixels], at);
    if (channels_of(Target) == 1 || !p.streams)
      fetch_pixels<Target, kInPairs>(p.planes[kToPixels], at);
    Step(p, min(at, p.count - kPixels));
  }
}

template <Colors Source, Colors Target, class Rules>
consteval PixelLoops::Convert choose() {
  constexpr bool kHasLuma = is_yuv(Source) || Source == kGray;
  if constexpr (Target == kYuv422 || (kHasLuma && Target == kGray) ||
                (Source == kGray && is_yuv(Target))) {
    return nullptr;
  } else if constexpr (is_yuv(Source) && !is_yuv(Target)) {
    return convert<Source, Target, decode<Source, Target, Rules>>;
  } else if constexpr (!is_yuv(Source) && channels_of(Target) == 1) {
    return convert<Source, Target, encode<Source, Target, Rules>>;
  } else {
    return convert<Source, Target, repack<Source, Target>>;
  }
}

template <int Pair = 0>
PixelLoops::Convert conversion(Colors source, Colors target, bool is_acl) {
  constexpr int kSides = static_cast<int>(kCount);
  if constexpr (Pair == kSides * kSides) {
    return nullptr;
  } else {
    constexpr Colors kSource{Pair / kSides}, kTarget{Pair % kSides};
    if (source != kSource || target != kTarget) return conversion<Pair + 1>(source, target, is_acl);
    return is_acl ? choose<kSource, kTarget, Acl>() : choose<kSource, kTarget, Opencv>();
  }
}

constexpr PixelLoops kLoops{conversion<>};

}  // namespace

TRANSOM_EXPORTS(exported("pixels", kLoops));

}  // namespace transom::TRANSOM_ISA
