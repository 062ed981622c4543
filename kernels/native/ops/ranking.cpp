// The vector parts of top_k: keys that order as the values do, and the search for a better one.

#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

// `integers[0]` is 0, or -1 to reverse the order.
template <class In>
struct OrderKey : Step<kLanes, s32, In> {
  S32 reversal;

  explicit OrderKey(const MapConstants& c) : reversal(splat<s32>(c.integers[0])) {}

  static S32 key(const Byte* x) {
    if constexpr (kIsFloat<In>) {
      const S32 bits = bit_cast<S32>(load_as_float<In>(x)), magnitude = bits & INT32_MAX;
      constexpr s32 kInfinity = 0x7F800000;
      return magnitude > kInfinity ? splat(INT32_MAX) : bits < 0 ? -magnitude : magnitude;
    } else {
      return load_widened<In>(x) ^ (std::is_same_v<In, u32> ? INT32_MIN : 0);
    }
  }

  void operator()(Byte* out, const Byte* x) const { store(out, key(x) ^ reversal); }
};

}  // namespace

constinit const RowKernel kRankingRows[] = {
    row<OrderKey<u8>>("order_key"),
    row<OrderKey<s8>>("order_key"),
    row<OrderKey<u16>>("order_key"),
    row<OrderKey<s16>>("order_key"),
    row<OrderKey<u32>>("order_key"),
    row<OrderKey<s32>>("order_key"),
    row<OrderKey<f16>>("order_key"),
    row<OrderKey<f32>>("order_key"),
    {},
};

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

}  // namespace transom::TRANSOM_ISA
