// Asking for memory before a loop reaches it. The hardware does that late for what is written, and
// starts afresh on every page.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

constexpr Index kAheadBytes = 2048;

// Whether taking turns among distant runs keeps more reads in flight than walking along one. On
// AMD's cores with AVX-512 it takes up to three times as long.
TRANSOM_INLINE bool turns_pay() {
#if defined(__AVX2__)
  return !(__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f"));
#else
  return kLanes > 1;
#endif
}

// For a step that reads or writes `Bytes` at `place`. Any address will do.
template <Index Bytes>
TRANSOM_INLINE void fetch_ahead(const void* place, Index ahead = kAheadBytes) {
  // Single lanes are too slow to wait for memory. GCC drops a lambda that only prefetches.
#pragma GCC unroll 16
  for (Index at = 0; kLanes > 1 && at < Bytes; at += kCacheLineBytes)
    __builtin_prefetch(static_cast<const Byte*>(place) + ahead + at);
}

}  // namespace transom::TRANSOM_ISA
