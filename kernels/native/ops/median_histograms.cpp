// A median of bytes in constant time, after Perreault and Hebert. Each column keeps a histogram,
// and a window's is the last window's, plus one column's and less another's. Counts are cumulative,
// so finding a rank is one comparison of vectors.

#include "core/exports.h"
#include "lanes/lanes.h"
#include "ops/filter_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kBins = HistogramLoops::kBins;

// A column's counts.
typedef u8 Column __attribute__((vector_size(kBins)));

TRANSOM_INLINE Column counts_of(unsigned bin) {
  static constexpr u8 kStep[2 * kBins] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                          1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  return read<Column>(kStep + kBins - bin);
}

void update(Byte* planes, Index pitch, const Byte* entering, const Byte* leaving, Index count) {
  for (Index at = 0; at < count; ++at) {
    const auto add = [&](Index plane, Column counts) {
      Byte* const place = planes + plane * pitch + at * kBins;
      store(place, read<Column>(place) + counts);
    };
    const unsigned in = entering[at];
    Column coarse = counts_of(in / kBins);
    add(in / kBins, counts_of(in % kBins));
    if (leaving) {
      const unsigned out = leaving[at];
      coarse -= counts_of(out / kBins);
      add(out / kBins, -counts_of(out % kBins));
    }
    add(kBins, coarse);
  }
}

// A window's counts.
struct Counts {
  static constexpr int kVectors = kBins / kLanesOf<u16>;
  Vec<u16> of[kVectors] = {};

  TRANSOM_INLINE static Vec<u16> part(const Byte* column, int i) {
    return Vec<u16>(load_u8_as_s16(column + i * kLanesOf<u16>));
  }
  TRANSOM_INLINE void add(const Byte* column) {
    unroll<kVectors>([&](int i) { of[i] += part(column, i); });
  }
  TRANSOM_INLINE void slide(const Byte* entering, const Byte* leaving) {
    unroll<kVectors>([&](int i) { of[i] += part(entering, i) - part(leaving, i); });
  }

  // The bin that holds an entry, which is the number of counts that do not pass it.
  TRANSOM_INLINE Index find(u16 rank) const {
#if defined(TRANSOM_SCALAR_LANES)
    Index bin = 0;
    unroll<kVectors>([&](int i) { bin += of[i] <= rank; });
    return bin;
#elif defined(__AVX2__)
    return first_set<u16>(of[0] > rank);
#else
    return vaddvq_u16(-U16((of[0] <= rank) + (of[1] <= rank)));
#endif
  }
};

// Only the fine counts of the coarse bin that holds the median are kept up to date.
[[gnu::flatten]] void select_channel(const Byte* planes, Index pitch, Index channels, Index width,
                                     u16 rank, Index pixels, Byte* to) {
  const Index step = channels * kBins;
  const auto window_at = [&](const Byte* plane, Index x) {
    Counts counts;
    for (Index column = x; column < x + width; ++column) counts.add(plane + column * step);
    return counts;
  };
  const auto slide_to = [&](Counts& counts, const Byte* plane, Index x) {
    counts.slide(plane + (x + width - 1) * step, plane + (x - 1) * step);
  };
  struct {
    Counts counts;
    Index x = INT32_MIN;
  } kept[kBins];
  u16 below[1 + kBins] = {};

  const Byte* const coarse_plane = planes + kBins * pitch;
  Counts coarse = window_at(coarse_plane, 0);
  for (Index x = 0, bin = coarse.find(rank); x < pixels;) {
    const Index held = bin;
    const Byte* const plane = planes + held * pitch;
    Counts fine = kept[held].counts;
    if (2 * (x - kept[held].x) > width) {
      fine = window_at(plane, x);
    } else {
      for (Index missed = kept[held].x + 1; missed <= x; ++missed) slide_to(fine, plane, missed);
    }
    while (true) {
      unroll<Counts::kVectors>([&](int i) { store(below + 1 + i * kLanesOf<u16>, coarse.of[i]); });
      to[x * channels] = held * kBins + fine.find(rank - below[held]);
      if (++x == pixels) return;
      slide_to(coarse, coarse_plane, x);
      if ((bin = coarse.find(rank)) != held) break;
      slide_to(fine, plane, x);
    }
    kept[held] = {fine, x - 1};
  }
}

void select(const Byte* planes, Index pitch, Index channels, Index width, Index rank, Index pixels,
            Byte* to) {
  for (Index channel = 0; channel < channels; ++channel)
    select_channel(planes + channel * kBins, pitch, channels, width, rank, pixels, to + channel);
}

constexpr HistogramLoops kLoops{update, select};

}  // namespace

TRANSOM_EXPORTS(exported("median", kLoops));

}  // namespace transom::TRANSOM_ISA
