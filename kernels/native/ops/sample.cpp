// Sampling: picking a row's pixels and blending four such rows, or doing both at once in quads.

#include "ops/bilinear.h"
#include "ops/rows.h"
#include "ops/sample_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

// One move of `Bytes` for each pixel, of which the next overwrites the excess.
template <Index Bytes>
void pick_small(Byte* to, const Byte* row, const Index* offsets, Index count, Index pixel_bytes) {
  if constexpr (Bytes > 1) {
    if (pixel_bytes <= Bytes / 2)
      return pick_small<Bytes / 2>(to, row, offsets, count, pixel_bytes);
  }
#pragma GCC unroll 4
  for (Index at = 0; at < count; ++at)
    __builtin_memcpy(to + at * pixel_bytes, row + offsets[at], Bytes);
}

void pick(Byte* to, const Byte* row, const Index* offsets, Index count, Index roomy,
          Index pixel_bytes) {
  const Index quick = pixel_bytes <= kLeastRowElements ? roomy : 0;
  pick_small<kLeastRowElements>(to, row, offsets, quick, pixel_bytes);
  for (Index at = quick; at < count; ++at) {
    __builtin_memcpy(to + at * pixel_bytes, row + offsets[at], pixel_bytes);
  }
}

// Setting the last bit moves a tie away from zero, and nothing else across one.
TRANSOM_INLINE S32 round_half_away(F32 value) {
  return round_small(bit_cast<F32>(bit_cast<U32>(value) | 1));
}

template <class T>
[[gnu::flatten]] void blend(const BilinearRow& given) {
  const BilinearRow row = given;
  const auto value = [&](Index at) {
    const auto from = [at](const Byte* pixels) { return load_as_float<T>(pixels + at * kSize<T>); };
    return bilinear<T>(from(row.upper_left), from(row.upper_right), from(row.lower_left),
                       from(row.lower_right), load<f32>(row.right_weights + at),
                       splat(row.lower_weight));
  };
  if constexpr (kIsFloat<T>) {
    for_each_step<kLanes>(row.count, [&](Index at) { store(row.out + at * kSize<T>, value(at)); });
  } else {
    for_each_step<kNarrowingStep>(row.count, [&](Index at) {
      store_narrowed<T>(row.out + at * kSize<T>,
                        [&](Index lane) { return round_half_away(value(at + lane)); });
    });
  }
}

#if defined(TRANSOM_SCALAR_LANES)

template <class T>
constexpr QuadFunction blend_quads = nullptr;
constexpr QuadFunction blend_sixteenths = nullptr;
constexpr auto halve = nullptr;

#else

constexpr Index kVectorQuads = kLanes / kQuadElements;

// The 16 bytes at each of a vector's offsets.
TRANSOM_INLINE U8 load_quads(const Byte* row, const s32* offsets) {
  return load_groups(row + offsets[0], Index{offsets[kVectorQuads - 1]} - offsets[0]);
}

// Stores a row of bytes. `blend(quad, above, below)` gives a vector's from the bytes of its quads.
template <class T, class Blend>
TRANSOM_INLINE void for_each_quad(const QuadTaps& taps, const Byte* upper, const Byte* lower,
                                  Byte* out, const Blend& blend) {
  for (Index first = 0; first < taps.quads; first += kLeastRowElements / kQuadElements) {
    Byte* const step = out + min(first * kQuadElements, taps.out_row_bytes - kLeastRowElements);
    unroll<kLeastRowElements / kNarrowingStep>([&](int part) {
      store_narrowed<T>(step + part * kNarrowingStep, [&](Index lane) {
        const Index quad = first + (part * kNarrowingStep + lane) / kQuadElements;
        return blend(quad, load_quads(upper, taps.left + quad),
                     load_quads(lower, taps.left + quad));
      });
    });
  }
}

template <class T>
[[gnu::flatten]] void blend_quads(const QuadTaps& given, const Byte* upper, const Byte* lower,
                                  f32 lower_weight, Byte* out) {
  const QuadTaps taps = given;
  for_each_quad<T>(taps, upper, lower, out, [&](Index quad, U8 above, U8 below) {
    const auto from = [quad](U8 bytes, const Byte* picks) {
      const S32 picked = S32(shuffle(bytes, load<u8>(picks + quad * kQuadBytes)));
      return to_float(std::is_signed_v<T> ? picked << 24 >> 24 : picked);
    };
    return round_half_away(bilinear<T>(from(above, taps.left_picks), from(above, taps.right_picks),
                                       from(below, taps.left_picks), from(below, taps.right_picks),
                                       load<f32>(taps.right_weights + quad * kQuadElements),
                                       splat(lower_weight)));
  });
}

[[gnu::flatten]] void blend_sixteenths(const QuadTaps& given, const Byte* upper, const Byte* lower,
                                       f32 lower_weight, Byte* out) {
  const QuadTaps taps = given;
  const S16 lower_share = splat(static_cast<s16>(16 * lower_weight)),
            upper_share = 16 - lower_share;
  for_each_quad<u8>(taps, upper, lower, out, [&](Index quad, U8 above, U8 below) {
    const U8 picks = load<u8>(taps.left_picks + quad * kQuadBytes);
    const S16 pairs =
        S16(shuffle(above, picks)) * upper_share + S16(shuffle(below, picks)) * lower_share;
    // The product's high half is the sum of both halves by their weights, in 256ths.
    const U32 weighted = U32(pairs) * load<u32>(taps.sixteenths + quad * kQuadElements);
    return S32((weighted + (128 << 16)) >> 24);
  });
}

[[gnu::flatten]] void halve(const Byte* upper, const Byte* lower, Index channels, Index count,
                            Byte* out) {
  // Each result's left neighbour, widened to 16 bits.
  const U16 results = lane_numbers<u16>() % 8, left = results + (results & u16(-channels)) + 0x8000,
            right = left + u16(channels);
  for_each_step<kLanesOf<u8> >(count, [&](Index at) {
    const auto means = [&](Index from) {
      const auto pairs = [&](const Byte* row) {
        const U8 bytes = load<u8>(row + from);
        return S16(shuffle(bytes, U8(left))) + S16(shuffle(bytes, U8(right)));
      };
      return (pairs(upper) + pairs(lower) + 2) >> 2;
    };
    store_saturated_bytes<u8>(out + at, means(2 * at), means(2 * at + kLanesOf<u8>));
  });
}

template <>
[[gnu::flatten]] void blend_quads<f32>(const QuadTaps& given, const Byte* upper, const Byte* lower,
                                       f32 lower_weight, Byte* out) {
  const QuadTaps taps = given;
  const Index pixel_bytes = taps.channels * kSize<f32>;
  // A quad reaches into the next pixel, so the last ones of either row are loaded by the element.
  Index whole = taps.quads - 1, quad = 0;
  while (whole > 0 && taps.right[whole - 1] + kQuadBytes > taps.in_row_bytes) --whole;
  for (; quad + kVectorQuads <= whole; quad += kVectorQuads) {
    const auto from = [quad](const Byte* row, const s32* offsets) {
      return F32(load_quads(row, offsets + quad));
    };
    const F32 blended =
        bilinear<f32>(from(upper, taps.left), from(upper, taps.right), from(lower, taps.left),
                      from(lower, taps.right), load<f32>(taps.right_weights + quad * kQuadElements),
                      splat(lower_weight));
    store_groups(out + quad * pixel_bytes, pixel_bytes, U8(blended));
  }
  for (; quad < taps.quads; ++quad) {
    const auto from = [&](const Byte* row, const s32* offsets) {
      F32 pixel{};
      for (Index at = 0; at < taps.channels; ++at)
        pixel[at] = read<f32>(row + offsets[quad] + at * kSize<f32>);
      return pixel;
    };
    const F32 blended =
        bilinear<f32>(from(upper, taps.left), from(upper, taps.right), from(lower, taps.left),
                      from(lower, taps.right), splat(taps.right_weights[quad * kQuadElements]),
                      splat(lower_weight));
    for (Index at = 0; at < taps.channels; ++at)
      store(out + quad * pixel_bytes + at * kSize<f32>, f32{blended[at]});
  }
}

#endif

constexpr SampleLoops kLoops{pick,
                             blend<u8>,
                             blend<s8>,
                             blend<u16>,
                             blend<f32>,
                             blend_quads<u8>,
                             blend_quads<s8>,
                             blend_quads<f32>,
                             blend_sixteenths,
                             halve};

}  // namespace

TRANSOM_EXPORTS(exported("sample", kLoops));

}  // namespace transom::TRANSOM_ISA
