// The vector part of top_k: the search for a better key.

#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

Index first_above(const s32* keys, Index begin, Index end, s32 threshold) {
  for (Index at = begin; at < end; at += 2 * kLanes) {
    const auto early = load<s32>(keys + at) > threshold;
    const auto late = load<s32>(keys + at + kLanes) > threshold;
    if (!any(early | late)) continue;
    const Index found = any(early) ? first_set<s32>(early) : kLanes + first_set<s32>(late);
    return min(at + found, end);
  }
  return end;
}

// The keys are dealt into groups, and this is the best of the group that comes k-th.
s32 reached_by(const s32* keys, Index count, Index k) {
  constexpr int kVectors = kLeastRowElements / kLanes;
  const S32 lowest = splat(kLowest<s32>);
  S32 bests[kVectors];
  unroll<kVectors>([&](int v) { bests[v] = lowest; });
  for (Index at = 0; at < count; at += kLeastRowElements) {
    unroll<kVectors>([&](int v) { bests[v] = max(bests[v], load<s32>(keys + at + v * kLanes)); });
  }
  for (;;) {
    S32 highs = lowest;
    unroll<kVectors>([&](int v) { highs = max(highs, bests[v]); });
    const s32 highest = fold_lanes<s32>(highs, max<S32>);
    if (--k <= 0) return highest;
    unroll<kVectors>([&](int v) { bests[v] = bests[v] == highest ? lowest : bests[v]; });
  }
}

constexpr RankingLoops kLoops{first_above, reached_by};

}  // namespace

TRANSOM_EXPORTS(exported("ranking", kLoops));

}  // namespace transom::TRANSOM_ISA
