// Asking for memory before a loop reaches it. The hardware does that late for what is written, and
// starts afresh on every page.
#pragma once

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

constexpr Index kAheadBytes = 2048;

// For a step that reads or writes `Bytes` at `place`. Any address will do.
template <Index Bytes>
TRANSOM_INLINE void fetch_ahead(const void* place, Index ahead = kAheadBytes) {
  // Single lanes are too slow to wait for memory. GCC drops a lambda that only prefetches.
#pragma GCC unroll 16
  for (Index at = 0; kLanes > 1 && at < Bytes; at += kCacheLineBytes)
    __builtin_prefetch(static_cast<const Byte*>(place) + ahead + at);
}

}  // namespace transom::TRANSOM_ISA
