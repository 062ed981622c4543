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

// The left taps of each pixel: inside the image as offsets, and elsewhere by row and column.
struct Corners {
  alignas(kCacheLineBytes) s32 upper[kRunPixels], lower[kRunPixels];
  s32 columns[kRunPixels], rows[kRunPixels];
  Place places[kRunPixels];

  Place place(Index pixel) const { return places[size_t(pixel) / kLanes]; }
};

// `border_source` for whole numbers in floats, within about kFar.
class Side {
 public:
  Side(Border border, s32 length)
      : last_(f32(length - 1)),
        reflects_(border == Border::kReflect101 && length > 1),
        per_period_(1 / (2 * last_)) {}

  F32 source(F32 cell) const {
    if (reflects_) {
      const F32 turned = cell - rint(cell * per_period_) * (2 * last_);
      cell = turned < 0 ? -turned : turned;
      return cell > last_ ? 2 * last_ - cell : cell;
    }
    return cell > 0 ? (cell < last_ ? cell : splat(last_)) : F32{};
  }

 private:
  f32 last_;
  bool reflects_;
  f32 per_period_;
};

// Leaves each position's fraction. A load takes `load_bytes`.
//
// Where `folds`, taps that the border takes from the image count as inside it. For a blend they
// are a pair in the other order, or one pixel twice, and for integers another fx gives just that.
template <class Round>
TRANSOM_INLINE void locate_by(const MapSource& given, MapPositions& p, Index count, s32 load_bytes,
                              bool folds, s32 blends, Corners& corners, const Round& round) {
  const MapSource x = given;
  const s32 pitch = s32(x.pitch), step = s32(x.pixel_step);
  const s32 last_load = max((x.height - 1) * pitch, 0) + x.width * step - load_bytes;
  folds = folds && x.is_compact && x.border != Border::kConstant && x.width > blends;
  const Side down(x.border, x.height), across(x.border, x.width);
  // As unsigned bits, negative floats and NaN lie above any length.
  const auto bits = [](F32 whole) { return bit_cast<Vec<u32>>(whole); };
  const auto limit = [&](s32 length) { return bits(splat(f32(max(length, 0)))); };
  const Vec<u32> columns = limit(x.is_compact ? x.width - (load_bytes - 1) / step : 0),
                 rows = limit(x.height - blends);
  const auto offset = [&](F32 row, F32 column) {
    return round_small(row) * pitch + round_small(column) * step;
  };

  for (Index at = 0; at < count; at += kLanes) {
    F32 px = load<f32>(p.x + at), py = load<f32>(p.y + at), left = round(px), top = round(py);
    const auto finish = [&](Place place, F32 fx) {
      if (blends) store(p.x + at, fx), store(p.y + at, py - top);
      corners.places[size_t(at) / kLanes] = place;
    };
    if (!any((bits(left) >= columns) | (bits(top) >= rows))) [[likely]] {
      const S32 upper = offset(top, left);
      store(corners.upper + at, upper);
      if (blends) store(corners.lower + at, upper + pitch);
      finish(Place::kInside, px - left);
      continue;
    }
    const auto near = [](F32 far) {
      return far > -kFar ? (far < kFar ? far : splat(kFar)) : splat(-kFar);
    };
    px = near(px), py = near(py), left = round(px), top = round(py);
    if (folds) {
      const F32 first = across.source(left), second = across.source(left + f32(blends));
      F32 pair = second < first ? second : first;
      pair = pair > f32(x.width - 1 - blends) ? pair - 1 : pair;
      const S32 upper = offset(down.source(top), pair),
                lower = offset(down.source(top + f32(blends)), pair);
      if (!any(max(upper, lower) > last_load)) {
        store(corners.upper + at, upper), store(corners.lower + at, lower);
        finish(Place::kInside, (first - pair) + (second - first) * (px - left));
        continue;
      }
    }
    const S32 column = round_small(left), row = round_small(top);
    store(corners.columns + at, column), store(corners.rows + at, row);
    const bool touches =
        any(((column + 1) | (row + 1) | (x.width - column) | (x.height - row)) >= 0);
    finish(x.border == Border::kConstant && !touches ? Place::kOutside : Place::kEdge, px - left);
  }
}

[[gnu::noinline, gnu::flatten]] void locate(const MapSource& x, MapPositions& p, Index count,
                                            s32 load_bytes, bool folds, Corners& corners) {
  const auto by = [&](bool blends, const auto& round) {
    locate_by(x, p, count, load_bytes, folds, blends, corners, round);
    const Byte* const ahead = x.data + x.ahead;
    for (Index at = x.first_probe, step = x.probe_step; at < count; at += step) {
      if (corners.place(at) == Place::kInside) __builtin_prefetch(ahead + corners.upper[at]);
    }
  };
  switch (x.reading) {
    case MapReading::kRounded:
      return by(false, [](F32 at) { return rint(at); });
    case MapReading::kTruncated:
      return by(false, [](F32 at) { return at < 0 ? -floor(-at) : floor(at); });
    case MapReading::kBlend32nds:
      return by(true, [](F32& at) { return floor(at = rint(at * 32) * 0x1p-5f); });
    case MapReading::kFloored:
      return by(false, [](F32 at) { return floor(at); });
    default:
      return by(true, [](F32 at) { return floor(at); });
  }
}

TRANSOM_INLINE const Byte* pixel_at(const MapSource& x, s32 row, s32 column) {
  const Index y = border_source(x.border, row, x.height),
              across = border_source(x.border, column, x.width);
  if (x.border == Border::kConstant && (y != row || across != column)) return x.outside;
  return x.data + y * x.pitch + across * x.pixel_step;
}

// Stores a vector of pixels, whose words `word(number)` gives. It may write `kSpilledBytes` more.
template <Index Bytes, class Word>
TRANSOM_INLINE void store_pixels(Byte* to, const Word& word) {
  if constexpr (Bytes <= 4) {
    store_first_bytes<Bytes>(to, word(0));
  } else {
    S32 words[4] = {};
    unroll<divide_up(Bytes, 4)>([&](int number) { words[number] = word(number); });
    store_fours(to, Bytes, words);
  }
}

template <Index Bytes>
TRANSOM_INLINE void store_outside(const MapSource& x, Byte* to) {
  store_pixels<Bytes>(to, [&](int word) { return splat(read<s32>(x.outside + 4 * word)); });
}

template <Index Bytes>
[[gnu::flatten]] void pick(const MapSource& given, MapPositions& positions, Index count,
                           Byte* out) {
  constexpr int kWords = words_read(divide_up(Bytes, 4));
  Corners corners;
  locate(given, positions, count, 4 * kWords, true, corners);
  const MapSource x = given;
  for (Index at = 0; at < count; at += kLanes, out += kLanes * Bytes) {
    const Place place = corners.place(at);
    if (place == Place::kOutside) {
      store_outside<Bytes>(x, out);
    } else if (place == Place::kEdge) {
      for (int i = 0; i < kLanes; ++i)
        __builtin_memcpy(out + i * Bytes,
                         pixel_at(x, corners.rows[at + i], corners.columns[at + i]), Bytes);
    } else if constexpr (kWords == 1) {
      S32 pixels;
      gather_words<1>(x.data, corners.upper + at, &pixels);
      store_first_bytes<Bytes>(out, pixels);
    } else {  // the next pixel overwrites the excess
      unroll<kLanes>([&](int i) {
        __builtin_memcpy(out + i * Bytes, x.data + corners.upper[at + i], 4 * kWords);
      });
    }
  }
}

// The pairs of a vector's pixels, above and below, in the form that they have inside an image.
template <Index Bytes>
struct Pairs {
  static constexpr int kWords = words_read(divide_up(2 * Bytes, 4));
  Byte bytes[kLanes][2][4 * kWords];

  // It points the corners' offsets here.
  [[gnu::noinline]] void fetch(const MapSource& given, Corners& corners, Index at) {
    const MapSource x = given;
    const S32 offsets = lane_numbers<s32>() * s32{sizeof bytes[0]};
    store(corners.upper + at, offsets), store(corners.lower + at, offsets + 4 * kWords);
    for (int lane = 0; lane < kLanes; ++lane) {
      const s32 row = corners.rows[at + lane], column = corners.columns[at + lane];
      unroll<4>([&](int tap) {
        const int down = tap / 2, right = tap % 2;
        __builtin_memcpy(bytes[lane][down] + right * Bytes, pixel_at(x, row + down, column + right),
                         Bytes);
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
  locate(x, fractions, count, 4 * kWords, !kIsFloat<T> && x.reading != MapReading::kBlendAcl,
         corners);
  Pairs<kBytes> pairs;
  const MapReading reading = x.reading;
  // A constant blends to itself, unless it is infinite or -0, or the weights are rounded.
  const f32 constant = kIsFloat<T> ? read<f32>(x.outside) : 0;
  const bool fills = bit_cast<u32>(constant - constant + constant) == bit_cast<u32>(constant) &&
                     (reading != MapReading::kBlendAcl || read<u32>(x.outside) == 0);

  for (Index at = 0; at < count; at += kLanes, out += kLanes * kBytes) {
    const Byte* base = x.data;
    if (const Place place = corners.place(at); place != Place::kInside) {
      if (place == Place::kOutside && fills) {
        store_outside<kBytes>(x, out);
        continue;
      }
      pairs.fetch(x, corners, at);
      base = pairs.bytes[0][0];
    }
    S32 above[kWords], below[kWords];
    gather_words<kWords>(base, corners.upper + at, above);
    gather_words<kWords>(base, corners.lower + at, below);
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
