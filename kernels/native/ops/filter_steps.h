// How the filters' loops walk a row.
#pragma once

#include "lanes/lanes.h"
#include "ops/filter_loops.h"

namespace transom::TRANSOM_ISA {

// Like `for_each_step`, with one copy of a long body.
template <Index Step, class Body>
TRANSOM_INLINE void for_each_long_step(Index count, const Body& body) {
  static_assert(Step <= kLeastFilterElements);
  for (Index at = 0; at < count; at += Step) body(min(at, count - Step));
}

}  // namespace transom::TRANSOM_ISA
