// Rows that have a bit for each pixel, from the lowest bit of the first word on.
#pragma once

#include "core/types.h"

namespace transom {

constexpr Index kWordBits = 64;

struct MarkLoops {
  static constexpr const char* kKind = "mark";
  // Sets the bits of the elements whose key is at least `least`, and clears the rest of the words.
  void (*mark)(const Byte* row, Index count, s64 least, u64* bits);
  // An integer is its own key; that of a float is the bits of its size, with its sign.
  s32 (*key)(const Byte* element);
};

// `spread` takes rows in whole steps, and reads a word beyond each end.
constexpr Index kSpreadStep = 4;

struct SpreadLoops {
  static constexpr const char* kKind = "spread";
  // Lights the candidates that touch a lit pixel of their own row or of `other`, and those that
  // they then reach within their words. `fresh` gets the bits that this changed.
  void (*spread)(u64* lit, const u64* candidates, const u64* other, Index words, u64* fresh);
  // A byte of 0 or 255 for each bit.
  void (*expand)(const u64* bits, Index count, Byte* row);
};

// The runs of set bits that hold one of `seeds`, for a word or a vector of them.
template <class Words>
TRANSOM_INLINE Words runs_with(Words bits, Words seeds) {
  seeds &= bits;
  seeds |= bits & ~(bits + seeds);  // a carry runs upwards
#pragma GCC unroll 6
  for (int step = 1; step < kWordBits; step *= 2) {
    seeds |= bits & seeds >> step;
    bits &= bits >> step;
  }
  return seeds;
}

}  // namespace transom
