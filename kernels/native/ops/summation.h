// The order of a float sum or product along a line, which ops/summation.py defines.
//
// A fold has the type `Total`, `combine(a, b)` for vectors of it, and the `kIdentity` of that.
#pragma once

#include "lanes/drop.h"
#include "ops/reduce_loops.h"

namespace transom::TRANSOM_ISA {

// `unroll`, except where single lanes would make that long.
template <int N, class Body>
TRANSOM_INLINE void unroll_vectors(const Body& body) {
  if constexpr (kLanes > 1) {
    unroll<N>(body);
  } else {
    for (int index = 0; index < N; ++index) body(index);
  }
}

struct FloatSum {
  using Total = f32;
  static constexpr f32 kIdentity = 0;
  static F32 combine(F32 a, F32 b) { return a + b; }
};

// The partial totals of a block.
template <class Fold>
class Partials {
 public:
  using Total = typename Fold::Total;
  static constexpr Index kWidth = kLanesOf<Total>;
  static constexpr int kVectors = kPartials / kWidth;

  TRANSOM_INLINE Partials() {
    unroll_vectors<kVectors>([&](int v) { of_[v] = splat(Fold::kIdentity); });
  }

  TRANSOM_INLINE void add(int v, Vec<Total> terms) { of_[v] = Fold::combine(of_[v], terms); }

  // The last, short round of terms. `vector_at` is not asked past `end`, which is a vector or more.
  template <class VectorAt>
  TRANSOM_INLINE void add_rest(Index at, Index end, const VectorAt& vector_at) {
    Vec<Total> edge = splat(Fold::kIdentity);
    if (const Index odd = end & (kWidth - 1))
      edge = drop_lanes<Total>(vector_at(end - kWidth), kWidth - odd, edge);
    unroll_vectors<kVectors>([&](int v) {
      const Index from = at + v * kWidth;
      if (from < end) add(v, from + kWidth <= end ? vector_at(from) : edge);
    });
  }

  template <int Half = kVectors / 2>
  TRANSOM_INLINE Total total() {
    if constexpr (Half == 0) {
      return fold_lanes<Total>(of_[0], Fold::combine);
    } else {
      unroll_vectors<Half>([&](int v) { add(v, of_[v + Half]); });
      return total<Half / 2>();
    }
  }

 private:
  Vec<Total> of_[kVectors];
};

// The totals of blocks, combined in pairs as they come. It holds one for each set bit of its count.
template <class Fold>
class Pairs {
 public:
  using Total = typename Fold::Total;

  void push(Total total) {
    int level = 0;
    for (; count_ >> level & 1; ++level) total = combine(held_[level], total);
    held_[level] = total;
    ++count_;
  }

  Total total() const {
    Total total = Fold::kIdentity;
    for (int level = 0; count_ >> level; ++level) {
      if (count_ >> level & 1) total = combine(held_[level], total);
    }
    return total;
  }

 private:
  static Total combine(Total a, Total b) {
    const Vec<Total> both = Fold::combine(splat(a), splat(b));
    return read<Total>(&both);
  }

  Index count_ = 0;
  Total held_[64];
};

}  // namespace transom::TRANSOM_ISA
