// Reading an image at given positions, with a pixel for each lane. One load gets a pixel and its
// right neighbour. At the border such pairs are first put together, so there is only one blend.

#include "core/exports.h"
#include "lanes/gather.h"
#include "lanes/words.h"
#include "ops/remap_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr f32 kFar = 0x1p22f;

void transform(const WarpMatrix& matrix, Index row, Index column, Index count, MapPositions& to) {
  F32 slopes[3], starts[3];
  unroll<3>([&](int r) {
    const auto& m = matrix.rows[r];
    slopes[r] = splat(m[0]), starts[r] = splat(m[1] * f32(row) + m[2]);
  });
  const bool is_affine = matrix.is_affine;
  S32 columns = lane_numbers<s32>() + s32(column);
  for (Index at = 0; at < count; at += kLanes, columns += s32{kLanes}) {
    const auto by_row = [&](int r) { return fma(slopes[r], to_float(columns), starts[r]); };
    F32 x = by_row(0), y = by_row(1);
    if (!is_affine) x /= by_row(2), y /= by_row(2);
    store(to.x + at, x), store(to.y + at, y);
  }
}

// Where a vector's taps lie.
enum class Place : u8 { kInside, kOutside, kEdge };

// The upper left tap of each pixel.
struct Corners {
  alignas(kCacheLineBytes) s32 columns[kRunPixels], rows[kRunPixels], offsets[kRunPixels];
  Place places[kRunPixels];
};

// Leaves each position's fraction. A load reaches over `reach` pixels of a row.
template <class Round>
TRANSOM_INLINE void locate_by(const MapSource& x, MapPositions& p, Index count, s32 reach,
                              Corners& corners, const Round& round) {
  const s32 below = x.reading >= MapReading::kBlend, width = x.width, height = x.height;
  const s32 last_column = x.is_compact ? width - reach : -1, last_row = height - 1 - below;
  const s32 pitch = s32(x.pitch), step = s32(x.pixel_step);
  const bool is_constant = x.border == Border::kConstant;
  for (Index at = 0; at < count; at += kLanes) {
    const auto split = [&](f32* positions) {
      F32 position = load<f32>(positions + at);
      position = position > -kFar ? position : splat(-kFar);
      position = position < kFar ? position : splat(kFar);
      const F32 whole = round(position);
      store(positions + at, position - whole);
      return round_small(whole);
    };
    const S32 column = split(p.x), row = split(p.y);
    store(corners.offsets + at, row * pitch + column * step);
    Place place = Place::kInside;
    if (any((column | row | (last_column - column) | (last_row - row)) < 0)) {
      store(corners.columns + at, column), store(corners.rows + at, row);
      const bool touches = any(((column + 1) | (row + 1) | (width - column) | (height - row)) >= 0);
      place = is_constant && !touches ? Place::kOutside : Place::kEdge;
    }
    corners.places[at / kLanes] = place;
  }
}

[[gnu::noinline]] void locate(const MapSource& x, MapPositions& p, Index count, s32 reach,
                              Corners& corners) {
  const auto by = [&](const auto& round) { locate_by(x, p, count, reach, corners, round); };
  switch (x.reading) {
    case MapReading::kRounded:
      return by([](F32 at) { return rint(at); });
    case MapReading::kTruncated:
      return by([](F32 at) { return to_float(truncate_to_int(at)); });
    case MapReading::kBlend32nds:
      return by([](F32& at) { return floor(at = rint(at * 32) * 0x1p-5f); });
    default:
      return by([](F32 at) { return floor(at); });
  }
}

TRANSOM_INLINE const Byte* pixel_at(const MapSource& x, s32 row, s32 column) {
  const Index y = border_source(x.border, row, x.height),
              across = border_source(x.border, column, x.width);
  if (x.border == Border::kConstant && (y != row || across != column)) return x.outside;
  return x.data + y * x.pitch + across * x.pixel_step;
}

template <Index Bytes>
void pick(const MapSource& given, MapPositions& positions, Index count, Byte* out) {
  // Each pixel is one move, of which the next overwrites the excess.
  constexpr Index kMoved = Bytes % 3 ? Bytes : Bytes / 3 * 4;
  const MapSource x = given;
  Corners corners;
  locate(x, positions, count, divide_up(kMoved, Bytes), corners);
  for (Index at = 0; at < count; at += kLanes) {
    const auto copy = [&](int lane, const Byte* from, Index bytes) {
      __builtin_memcpy(out + (at + lane) * Bytes, from, bytes);
    };
    if (const Place place = corners.places[at / kLanes]; place == Place::kInside) {
      unroll<kLanes>([&](int i) { copy(i, x.data + corners.offsets[at + i], kMoved); });
    } else if (place == Place::kOutside) {
      unroll<kLanes>([&](int i) { copy(i, x.outside, kMoved); });
    } else {
      for (int i = 0; i < kLanes; ++i)
        copy(i, pixel_at(x, corners.rows[at + i], corners.columns[at + i]), Bytes);
    }
  }
}

// Stores a vector of pixels, whose words `word(number)` gives. It may write into the next pixel.
template <Index Bytes, class Word>
TRANSOM_INLINE void store_pixels(Byte* to, const Word& word) {
  if constexpr (Bytes <= 2) {
    store_saturated<std::conditional_t<Bytes == 1, u8, u16>>(to, word(0));
  } else if constexpr (Bytes == 4) {
    store(to, word(0));
#if !defined(TRANSOM_SCALAR_LANES)
  } else if constexpr (Bytes == 3) {
    const U8 places = lane_numbers<u8>() % 16;
    store_groups(to, 12, shuffle(U8(word(0)), places + places / 3));
#endif
  } else {
    constexpr int kWords = divide_up(Bytes, 4);
    s32 words[kWords][kLanes];
    unroll<kWords>([&](int number) { store(words[number], word(number)); });
    for (int lane = 0; lane < kLanes; ++lane, to += Bytes)
      unroll<kWords>([&](int number) { store(to + 4 * number, words[number][lane]); });
  }
}

// The pairs of a vector's pixels, above and below, in the form that they have inside an image.
template <Index Bytes>
struct Pairs {
  static constexpr int kWords = words_read(divide_up(2 * Bytes, 4));
  Byte above[kLanes][4 * kWords], below[kLanes][4 * kWords];

  [[gnu::noinline]] void fetch(const MapSource& x, const s32* rows, const s32* columns) {
    for (int lane = 0; lane < kLanes; ++lane) {
      unroll<2>([&](int right) {
        const auto tap = [&](int down) {
          return pixel_at(x, rows[lane] + down, columns[lane] + right);
        };
        __builtin_memcpy(above[lane] + right * Bytes, tap(0), Bytes);
        __builtin_memcpy(below[lane] + right * Bytes, tap(1), Bytes);
      });
    }
  }
};

template <class T, int Channels, bool IsAcl>
TRANSOM_INLINE void blend_vector(const S32* above, const S32* below, F32 fx, F32 fy, bool rounds_up,
                                 Byte* out) {
  S32 results[Channels];
  unroll<Channels>([&](int c) {
    const auto tap = [](const S32* words, int element) {
      return float_in<T>(words[element / kPerWord<T>], element % kPerWord<T>);
    };
    const F32 x00 = tap(above, c), x01 = tap(above, Channels + c), x10 = tap(below, c),
              x11 = tap(below, Channels + c);
    F32 v;
    if constexpr (IsAcl) {
      const F32 cx = 1 - fx, cy = 1 - fy;
      v = fma(x11, fy * fx, fma(x10, fy * cx, fma(x00, cy * cx, x01 * (cy * fx))));
    } else {
      const F32 top = fma(fx, x01 - x00, x00), bottom = fma(fx, x11 - x10, x10);
      v = fma(fy, bottom - top, top);
    }
    if constexpr (kIsFloat<T>)
      results[c] = bit_cast<S32>(v);
    else
      results[c] = round_small(IsAcl ? floor(v) : rounds_up ? floor(v + 0.5f) : v);
  });
  store_pixels<Channels * kSize<T>>(out, [&](int word) {
    return words_of<T>([&](int place) {
      const int c = word * kPerWord<T> + place;
      return c < Channels ? results[c] : S32{};
    });
  });
}

template <class T, int Channels>
[[gnu::flatten]] void blend(const MapSource& x, MapPositions& fractions, Index count, Byte* out) {
  constexpr Index kBytes = Channels * kSize<T>;
  constexpr int kWords = Pairs<kBytes>::kWords;
  Corners corners;
  locate(x, fractions, count, divide_up(4 * kWords, kBytes), corners);
  Pairs<kBytes> pairs;
  s32 pair_offsets[kLanes];
  store(pair_offsets, lane_numbers<s32>() * (4 * kWords));
  const MapReading reading = x.reading;
  // A constant blends to itself, unless it is infinite or -0, or the weights are rounded.
  const f32 constant = kIsFloat<T> ? read<f32>(x.outside) : 0;
  const bool fills = bit_cast<u32>(constant - constant + constant) == bit_cast<u32>(constant) &&
                     (reading != MapReading::kBlendAcl || read<u32>(x.outside) == 0);

  for (Index at = 0; at < count; at += kLanes, out += kLanes * kBytes) {
    const Byte *upper = x.data, *lower = upper + x.pitch;
    const s32* offsets = corners.offsets + at;
    if (const Place place = corners.places[at / kLanes]; place != Place::kInside) {
      if (place == Place::kOutside && fills) {
        store_pixels<kBytes>(out, [&](int word) {
          return splat(read<s32>(x.outside + 4 * word) & s32(~0u >> 8 * max<Index>(4 - kBytes, 0)));
        });
        continue;
      }
      pairs.fetch(x, corners.rows + at, corners.columns + at);
      upper = pairs.above[0], lower = pairs.below[0], offsets = pair_offsets;
    }
    S32 above[kWords], below[kWords];
    gather_words<kWords>(upper, offsets, above), gather_words<kWords>(lower, offsets, below);
    const F32 fx = load<f32>(fractions.x + at), fy = load<f32>(fractions.y + at);
    if (reading == MapReading::kBlend) {
      blend_vector<T, Channels, false>(above, below, fx, fy, false, out);
    } else if (reading == MapReading::kBlend32nds) {
      blend_vector<T, Channels, false>(above, below, fx, fy, true, out);
    } else {
      blend_vector<T, Channels, true>(above, below, fx, fy, false, out);
    }
  }
}

template <class T>
constexpr RemapLoops kPicks{
    transform, {pick<kSize<T>>, pick<2 * kSize<T>>, pick<3 * kSize<T>>, pick<4 * kSize<T>>}};
template <class T>
constexpr RemapLoops kBlends{transform, {blend<T, 1>, blend<T, 2>, blend<T, 3>, blend<T, 4>}};

}  // namespace

TRANSOM_EXPORTS(exported<u8>("pick", kPicks<u8>), exported<u16>("pick", kPicks<u16>),
                exported<f32>("pick", kPicks<f32>), exported<u8>("blend", kBlends<u8>),
                exported<u16>("blend", kBlends<u16>), exported<f32>("blend", kBlends<f32>));

}  // namespace transom::TRANSOM_ISA
