// The copies that shuffles speed up: transposing, and packing or unpacking a few channels.
#pragma once

#include "lanes/fetch.h"
#include "ops/copy_loops.h"

namespace transom::TRANSOM_ISA {

void copy_plane(const PlaneCopy& plane);

#if defined(TRANSOM_SCALAR_LANES)

template <int Size>
bool try_rearrange(const PlaneCopy&) {
  return false;
}

template <int Size>
void pack_channels(const PlanePacking& p) {
  for (Index channel = 0; channel < p.channels; ++channel) {
    copy_plane({1, p.count, Size, p.planes[channel], 0, Size, p.pixels + channel * Size, 0,
                p.channels * Size, false});
  }
}

#else

constexpr int kGroupBytes = 16;

// The source is dense down its columns. A tile is a group's worth of rows by a vector's of columns.
template <int Size>
[[gnu::flatten]] void transpose(const PlaneCopy p) {
  constexpr int kSide = kGroupBytes / Size, kHalf = kSide / 2;
  constexpr Index kWidth = sizeof(U8) / Size;
  const auto tile = [&](Index row, Index column) __attribute__((noinline)) {
    const Byte* from = p.from + row * Size + column * p.from_column_stride;
    U8 lines[kSide], zipped[kSide];
    unroll<kSide>([&](int i) {
      lines[i] = load_groups(from + i * p.from_column_stride, kSide * p.from_column_stride);
    });
    // Each perfect shuffle rotates the bits of an element's position by one.
    unroll<__builtin_ctz(kSide)>([&](int) {
      unroll<kHalf>([&](int i) {
        zipped[2 * i] = zip_low<Size>(lines[i], lines[i + kHalf]);
        zipped[2 * i + 1] = zip_high<Size>(lines[i], lines[i + kHalf]);
      });
      unroll<kSide>([&](int i) { lines[i] = zipped[i]; });
    });
    Byte* to = p.to + row * p.to_row_stride + column * Size;
    unroll<kSide>([&](int i) { store(to + i * p.to_row_stride, lines[i]); });
  };
  for_each_step<kWidth>(p.columns, [&](Index column) {
    // The runs are too short, and too far apart, for the hardware to fetch ahead.
    for (Index next = column + kWidth; next < min(column + 2 * kWidth, p.columns); ++next) {
      for (Index at = 0; at < p.rows * Size; at += kCacheLineBytes) {
        __builtin_prefetch(p.from + next * p.from_column_stride + at, 0, 2);
      }
    }
    for_each_step<kSide>(p.rows, [&](Index row) { tile(row, column); });
  });
}

// For each group of the result, the indices that pick its bytes out of each group of the source.
template <int Channels>
struct Picks {
  Byte of[Channels][Channels][sizeof(U8)];
};

template <int Channels, int Size>
consteval Picks<Channels> make_picks(bool packing) {
  Picks<Channels> picks;
  for (int packed = 0; packed < Channels * kGroupBytes; ++packed) {
    const int element = packed / Size;
    const int planar = element % Channels * kGroupBytes + element / Channels * Size + packed % Size;
    const int to = packing ? packed : planar, from = packing ? planar : packed;
    for (int source = 0; source < Channels; ++source) {
      for (unsigned lane = to % kGroupBytes; lane < sizeof(U8); lane += kGroupBytes) {
        picks.of[to / kGroupBytes][source][lane] =
            source == from / kGroupBytes ? from % kGroupBytes : 128;
      }
    }
  }
  return picks;
}

template <int Channels>
TRANSOM_INLINE U8 pick(const Picks<Channels>& picks, int result, const U8 (&sources)[Channels]) {
  U8 picked{};
  unroll<Channels>([&](int i) { picked |= shuffle(sources[i], load<u8>(picks.of[result][i])); });
  return picked;
}

template <int Channels>
[[gnu::flatten, gnu::noinline]] void pack(const Picks<Channels> picks, const PlanePacking p) {
  for_each_step<sizeof(U8)>(p.count * p.itemsize, [&](Index at) {
    fetch_ahead<Channels * kSize<U8> >(p.pixels + at * Channels);
    U8 sources[Channels], groups[Channels];
    unroll<Channels>([&](int i) {
      fetch_ahead<kSize<U8> >(p.planes[i] + at);
      sources[i] = load<u8>(p.planes[i] + at);
    });
    unroll<Channels>([&](int i) { groups[i] = pick(picks, i, sources); });
    store_grouped(p.pixels + at * Channels, groups);
  });
}

template <int Size, int Channels = kMostChannels>
void pack_channels(const PlanePacking& p) {
  static constexpr auto kPicks = make_picks<Channels, Size>(true);
  if constexpr (Channels > 2) {
    if (p.channels < Channels) return pack_channels<Size, Channels - 1>(p);
  }
  pack(kPicks, p);
}

// From dense pixels to the first `count` of their planes.
template <int Channels>
[[gnu::flatten, gnu::noinline]] void unpack(const Picks<Channels> picks, const Byte* pixels,
                                            Byte* planes, Index plane_stride, Index bytes,
                                            Index count) {
  for_each_step<sizeof(U8)>(bytes, [&](Index at) {
    fetch_ahead<Channels * kSize<U8> >(pixels + at * Channels);
    U8 sources[Channels];
    unroll<Channels>([&](int i) {
      sources[i] = load_groups(pixels + at * Channels + i * kGroupBytes, Channels * kGroupBytes);
    });
    unroll<Channels>([&](int i) {
      if (i < count) store(planes + i * plane_stride + at, pick(picks, i, sources));
    });
  });
}

template <int Size, int Channels = kMostChannels>
bool try_channels(const PlaneCopy& p) {
  static constexpr auto kUnpacking = make_picks<Channels, Size>(false);
  constexpr Index kPixelBytes = Channels * Size, kWidth = sizeof(U8) / Size;

  if (p.columns == Channels && p.to_row_stride == kPixelBytes && p.from_row_stride == Size &&
      p.rows >= kWidth) {
    PlanePacking packing{{}, p.to, Channels, p.rows, Size};
    unroll<Channels>([&](int i) { packing.planes[i] = p.from + i * p.from_column_stride; });
    pack_channels<Size>(packing);
    return true;
  }
  if (p.from_column_stride == kPixelBytes && p.columns > kWidth) {
    // Rows that are the channels of the same pixels go together, and any others one by one.
    const Index together = p.from_row_stride == Size && p.rows <= Channels ? p.rows : 1;
    // The channels that are not wanted may lie past the end in the last pixel.
    const Index last = p.columns - 1;
    for (Index row = 0; row < p.rows; ++row) {
      const Byte* from = p.from + row * p.from_row_stride;
      Byte* to = p.to + row * p.to_row_stride;
      if (row % together == 0) unpack(kUnpacking, from, to, p.to_row_stride, last * Size, together);
      __builtin_memcpy(to + last * Size, from + last * kPixelBytes, Size);
    }
    return true;
  }
  if constexpr (Channels > 2) return try_channels<Size, Channels - 1>(p);
  return false;
}

// Copies a plane whose target has dense rows, if it is one of these kinds.
template <int Size>
bool try_rearrange(const PlaneCopy& p) {
  if (try_channels<Size>(p)) return true;
  const bool is_transposed =
      p.from_row_stride == Size && p.rows * Size >= kGroupBytes && p.columns * Size >= kSize<U8>;
  if (is_transposed) transpose<Size>(p);
  return is_transposed;
}

#endif

}  // namespace transom::TRANSOM_ISA
