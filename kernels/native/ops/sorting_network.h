// Sorting networks, built at compile time by Batcher's odd-even merge. They order everything;
// the compiler drops the comparisons whose results are never read.
#pragma once

#include <utility>

#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA {

constexpr int kMostWires = 64;

// Places in an array of values.
struct Wires {
  int count = 0, at[kMostWires] = {};

  static consteval Wires range(int first, int count) {
    Wires wires;
    while (wires.count < count) wires.push(first + wires.count);
    return wires;
  }
  consteval void push(int wire) { at[count++] = wire; }
  consteval Wires alternate(int first) const {
    Wires wires;
    for (int index = first; index < count; index += 2) wires.push(at[index]);
    return wires;
  }
};

struct Network {
  int count = 0;
  struct {
    int low, high;
  } exchanges[4 * kMostWires] = {};
  // Where the values end up, in rising order.
  Wires order;

  // Of `runs` sorted runs of one length, which follow each other.
  static consteval Network merging(int runs, int length) {
    Network network;
    network.order = network.merge_runs(0, runs, length);
    return network;
  }

 private:
  consteval Wires merge_runs(int first, int runs, int length) {
    if (runs == 1) return Wires::range(first * length, length);
    const Wires lower = merge_runs(first, runs / 2, length);
    return merge(lower, merge_runs(first + runs / 2, runs - runs / 2, length));
  }

  consteval Wires merge(const Wires& a, const Wires& b) {
    if (a.count == 0 || b.count == 0) return a.count ? a : b;
    Wires merged;
    const auto exchange = [&](int low, int high) consteval {
      exchanges[count++] = {low, high};
      merged.push(low);
      merged.push(high);
    };
    if (a.count + b.count == 2) {
      exchange(a.at[0], b.at[0]);
      return merged;
    }
    const Wires even = merge(a.alternate(0), b.alternate(0));
    const Wires odd = merge(a.alternate(1), b.alternate(1));
    merged.push(even.at[0]);
    for (int index = 0; index < odd.count || index + 1 < even.count; ++index) {
      if (index < odd.count && index + 1 < even.count) {
        exchange(odd.at[index], even.at[index + 1]);
      } else {
        merged.push(index < odd.count ? odd.at[index] : even.at[index + 1]);
      }
    }
    return merged;
  }
};

template <class V>
TRANSOM_INLINE void exchange(V& low, V& high) {
  const V least = min(low, high);
  high = max(low, high);
  low = least;
}

// Sorts values that come in sorted runs of `Length`.
template <int Length, class V, int Count>
TRANSOM_INLINE void merge_runs(V (&values)[Count]) {
  static constexpr Network kNetwork = Network::merging(Count / Length, Length);
  [&]<int... Step, int... Rank>(
      std::integer_sequence<int, Step...>,
      std::integer_sequence<int, Rank...>) __attribute__((always_inline)) {
    (exchange(values[kNetwork.exchanges[Step].low], values[kNetwork.exchanges[Step].high]), ...);
    const V sorted[] = {values[kNetwork.order.at[Rank]]...};
    ((values[Rank] = sorted[Rank]), ...);
  }(std::make_integer_sequence<int, kNetwork.count>(), std::make_integer_sequence<int, Count>());
}

}  // namespace transom::TRANSOM_ISA
