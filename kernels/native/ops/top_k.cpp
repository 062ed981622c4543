// The vector part of top_k: the search for a better key.

#include "ops/rows.h"
#include "ops/top_k_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

template <class Key>
Index first_above(const Key* keys, Index begin, Index end, Key threshold) {
  for (Index at = begin; at < end; at += 2 * kLanesOf<Key>) {
    const auto early = load<Key>(keys + at) > threshold;
    const auto late = load<Key>(keys + at + kLanesOf<Key>) > threshold;
    if (!any(early | late)) continue;
    const Index found = any(early) ? first_set<Key>(early) : kLanesOf<Key> + first_set<Key>(late);
    return min(at + found, end);
  }
  return end;
}

// The keys are dealt into groups, and this is the best of the group that comes k-th.
template <class Key>
Key reached_by(const Key* keys, Index count, Index k) {
  constexpr int kVectors = kLeastRowElements / kLanesOf<Key>;
  const Vec<Key> lowest = splat(kLowest<Key>);
  Vec<Key> bests[kVectors];
  unroll<kVectors>([&](int v) { bests[v] = lowest; });
  for (Index at = 0; at < count; at += kLeastRowElements) {
    unroll<kVectors>(
        [&](int v) { bests[v] = max(bests[v], load<Key>(keys + at + v * kLanesOf<Key>)); });
  }
  for (;;) {
    Vec<Key> highs = lowest;
    unroll<kVectors>([&](int v) { highs = max(highs, bests[v]); });
    const Key highest = fold_lanes<Key>(highs, max<Vec<Key>>);
    if (--k <= 0) return highest;
    unroll<kVectors>([&](int v) { bests[v] = bests[v] == highest ? lowest : bests[v]; });
  }
}

template <class Key>
constexpr RankingLoops<Key> kLoops{first_above<Key>, reached_by<Key>};

}  // namespace

TRANSOM_EXPORTS(exported<s32>("top_k", kLoops<s32>), exported<s64>("top_k", kLoops<s64>));

}  // namespace transom::TRANSOM_ISA
