// The loops of the neighbourhood filters. They work on dense rows of `count` elements, which is at
// least kLeastFilterElements, and know nothing of channels: a neighbour is just another row.
#pragma once

#include "core/types.h"

namespace transom {

#if defined(__x86_64__)
constexpr Index kLeastFilterElements = 256;
#else
constexpr Index kLeastFilterElements = 64;
#endif

using Rows = const Byte* const*;

// Exported as "convert" for two types, and as "key_nan_first", "key_nan_last" and "unkey" between
// floats and unsigned integers in the same order.
struct ConvertLoop {
  static constexpr const char* kKind = "filter conversion";
  void (*run)(const Byte* from, Index count, Byte* to);
};

// How a sum starts, and how it becomes a result.
struct Ending {
  // Floats are divided unless it is kNone, and kNearestEven takes a sign only if `is_signed`.
  enum Rounding { kNone, kShift, kFloor, kNearestEven, kReciprocal };

  // An integer result is taken as signed, and clamped if this type is narrower.
  Type out;
  u32 start = 0;
  Rounding rounding = kNone;
  bool is_signed = false;
  u32 divisor = 1;
  // With t the upper half of `n * magic`, the quotient of n is `(t + (n - t) / 2) >> (shift - 1)`.
  u32 magic = 0;
  int shift = 0;
};

// Exported as "weigh" for the type of the rows and that of the totals. If those are twice as wide,
// `taps` is even and each weight has the signed type of a row; otherwise that of a total.
struct WeighLoop {
  static constexpr const char* kKind = "weighted sum";
  void (*run)(Rows rows, const void* weights, Index taps, const Ending& ending, Index count,
              Byte* to);
};

// Exported as "slide" likewise: `sums = before + entering - leaving`, and their results.
struct SlideLoop {
  static constexpr const char* kKind = "running sum";
  void (*run)(const Byte* before, const Byte* entering, const Byte* leaving, Byte* sums,
              const Ending& ending, Index count, Byte* to);
};

// Exported as "min", "max" and "median" for an unsigned type. The first two may work in place.
// A median's values have at most `bits` bits, and its number of rows fits the type.
struct RankLoop {
  static constexpr const char* kKind = "rank";
  void (*run)(Rows rows, Index taps, int bits, Index count, Byte* to);
};

// Exported as "3x3", "5x5" and "7x7" for an unsigned type.
struct NetworkLoops {
  static constexpr const char* kKind = "median network";
  // Sorts each run of neighbours, which lie `step` bytes apart, into as many rows.
  void (*sort)(const Byte* from, Index step, Index count, Byte* to, Index pitch);
  // Two rows of medians, from what `sort` made of the rows that they read.
  void (*select)(Rows sorted, Index pitch, Index count, Byte* upper, Byte* lower);
};

// The counts of each column of a window, for bytes. Each of 16 planes has 16 counts for every
// element, of the values with one upper half; one more plane counts the upper halves. A count
// includes those before it. Any number of elements will do.
struct HistogramLoops {
  static constexpr const char* kKind = "median by histograms";
  static constexpr Index kBins = 16, kPlanes = kBins + 1;

  // `leaving` may be null.
  void (*update)(Byte* planes, Index pitch, const Byte* entering, const Byte* leaving, Index count);
  // Entry `rank` of every window of `width` columns.
  void (*select)(const Byte* planes, Index pitch, Index channels, Index width, Index rank,
                 Index pixels, Byte* to);
};

}  // namespace transom
