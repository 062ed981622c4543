// Copying rows of one length, wherever they lie.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

// From here the C library's copy makes up for the cost of calling it.
constexpr Index kLongRowBytes = 1024;

// Rows of `Bytes` to twice that, as two moves that may overlap.
template <Index Bytes, class Rows>
void copy_short_rows(Index bytes, const Rows& for_each_row) {
  if constexpr (Bytes > 1) {
    if (bytes < Bytes) return copy_short_rows<Bytes / 2>(bytes, for_each_row);
  }
  for_each_row([rest = bytes - Bytes](Byte* to, const Byte* from) {
    __builtin_memcpy(to, from, Bytes);
    __builtin_memcpy(to + rest, from + rest, Bytes);
  });
}

// `for_each_row(copy)` calls `copy(to, from)` for each.
template <class Rows>
void copy_rows(Index bytes, const Rows& for_each_row) {
  constexpr Index kStep = 32;
  if (bytes <= kStep) return copy_short_rows<kStep / 2>(bytes, for_each_row);
  for_each_row([bytes](Byte* to, const Byte* from) {
    if (bytes >= kLongRowBytes) return void(__builtin_memcpy(to, from, bytes));
    for_each_step<kStep>(bytes, [&](Index at) {
      unroll<kStep / kSize<U8>>(
          [&](int v) { store(to + at + v * kSize<U8>, load<u8>(from + at + v * kSize<U8>)); });
    });
  });
}

}  // namespace transom::TRANSOM_ISA
