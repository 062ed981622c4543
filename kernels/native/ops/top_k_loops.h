// The loops that top_k runs.
#pragma once

#include "core/types.h"

namespace transom {

// Exported for the keys' type.
template <class Key>
struct RankingLoops {
  static constexpr const char* kKind = "ranking";
  // The position of the first key from `begin` on that is above `threshold`, or else `end`. It may
  // read `kLeastRowElements` keys past the end.
  Index (*first_above)(const Key* keys, Index begin, Index end, Key threshold);
  // A key that `k` of these reach, or else the lowest key. `count` is a multiple of
  // `kLeastRowElements`.
  Key (*reached_by)(const Key* keys, Index count, Index k);
};

}  // namespace transom
