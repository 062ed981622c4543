// The two loops of every reduction, over any fold.
//
// A fold is made from the block. It has the types `In` and `Total`; `lift(from)`, which reads a
// vector of elements as totals; `combine(a, b)`; and the `kIdentity` of that.
#pragma once

#include "core/exports.h"
#include "lanes/fetch.h"
#include "ops/reduce_loops.h"

namespace transom::TRANSOM_ISA {

// How many rows are folded between a load and a store of the totals.
constexpr Index kPassRows = 4;

// Reads elements as `Total`.
template <class Total, class In>
TRANSOM_INLINE Vec<Total> load_as(const Byte* from) {
  if constexpr (std::is_same_v<Total, In>) {
    return load<In>(from);
  } else if constexpr (std::is_same_v<Total, f32> &&
                       (std::is_same_v<In, u32> || std::is_same_v<In, s64>)) {
    f32 values[kLanes];
    unroll<kLanes>([&](int lane) { values[lane] = read<In>(from + lane * kSize<In>); });
    return load<f32>(values);
  } else if constexpr (std::is_same_v<Total, f32>) {
    return load_as_float<In>(from);
  } else if constexpr (std::is_same_v<Total, s16>) {
    return load_u8_as_s16(from);
  } else if constexpr (std::is_same_v<Total, s32>) {
    return load_widened<In>(from);
  } else {
    return load_widened_64<In>(from);
  }
}

// What a vector of columns has accumulated, for a fold whose total is all there is to keep.
template <class Fold>
struct ColumnTotals {
  using Total = typename Fold::Total;
  Vec<Total> totals;

  void reset() { totals = splat(Fold::kIdentity); }
  void fetch(const FoldBlock& block, Index column) {
    totals = load<Total>(block.totals + column * kSize<Total>);
  }
  void add(const Fold& fold, const Byte* from, Index /*row*/) {
    totals = Fold::combine(totals, fold.lift(from));
  }
  void put(const FoldBlock& block, Index column) const {
    store(block.totals + column * kSize<Total>, totals);
  }
};

template <class Fold, class Columns = ColumnTotals<Fold>>
[[gnu::flatten]] void fold_down_columns(const FoldBlock& given) {
  constexpr Index kWidth = kLanesOf<typename Fold::Total>, kBytes = kSize<typename Fold::In>;
  const FoldBlock block = given;  // a copy that stores cannot alias
  const Fold fold(block);
  const Index last = block.columns - kWidth;
  Index top = 0;
  do {
    const Index bottom = min(top + kPassRows, block.rows);
    const auto start = [&](Columns& columns, Index at) {
      block.fresh&& top == 0 ? columns.reset() : columns.fetch(block, at);
    };
    const auto finish = [&]<int Count>(Columns(&columns)[Count], Index at) {
      const Byte* from = block.x + top * block.pitch + at * kBytes;
      for (Index row = top; row < bottom; ++row, from += block.pitch) {
        if constexpr (kBytes >= 4) fetch_ahead<Count * kWidth * kBytes>(from, kAheadBytes / 2);
        unroll<Count>([&](int v) { columns[v].add(fold, from + v * kWidth * kBytes, row); });
      }
      unroll<Count>([&](int v) { columns[v].put(block, at + v * kWidth); });
    };

    // The last vector may overlap the one before, so it starts before that one is stored.
    Columns tail[1], four[4], one[1];
    start(tail[0], last);
    Index at = 0;
    for (; at + 4 * kWidth <= block.columns; at += 4 * kWidth) {
      unroll<4>([&](int v) { start(four[v], at + v * kWidth); });
      finish(four, at);
    }
    for (; at < block.columns; at += kWidth) {
      at < last ? start(one[0], at) : void(one[0] = tail[0]);
      finish(one, min(at, last));
    }
    top = bottom;
  } while (top < block.rows);
}

// Calls `take(row, total)` for each row, perhaps more than once.
template <class Fold, class Take>
TRANSOM_INLINE void for_each_row_total(const FoldBlock& block, const Take& take) {
  using Total = typename Fold::Total;
  constexpr Index kWidth = kLanesOf<Total>, kBytes = kSize<typename Fold::In>;
  const Fold fold(block);
  const Vec<Total> identity = splat(Fold::kIdentity);
  const Index columns = block.columns, share = divide_up(block.rows, kFoldStreams);
  // The last vector overlaps the one before; these are its lanes that are new.
  const auto unseen = lane_numbers<Total>() >= static_cast<Total>(kWidth - columns % kWidth);

  for (Index first = 0; first < share; ++first) {
    const auto row_of = [&](int stream) { return min(first + stream * share, block.rows - 1); };
    const Byte* rows[kFoldStreams];
    Vec<Total> even[kFoldStreams], odd[kFoldStreams];
    unroll<kFoldStreams>([&](int s) {
      rows[s] = block.x + row_of(s) * block.pitch;
      even[s] = odd[s] = identity;
    });
    const auto lift = [&](int s, Index at) { return fold.lift(rows[s] + at * kBytes); };

    Index at = 0;
    for (; at + 2 * kWidth <= columns; at += 2 * kWidth) {
      unroll<kFoldStreams>([&](int s) {
        even[s] = Fold::combine(even[s], lift(s, at));
        odd[s] = Fold::combine(odd[s], lift(s, at + kWidth));
      });
    }
    Total totals[kFoldStreams];
    for (int s = 0; s < kFoldStreams; ++s) {
      Vec<Total> total = Fold::combine(even[s], odd[s]);
      if (at + kWidth <= columns) total = Fold::combine(total, lift(s, at));
      if (columns % kWidth) {
        total = Fold::combine(total, unseen ? lift(s, columns - kWidth) : identity);
      }
      totals[s] = fold_lanes<Total>(total, Fold::combine);
    }
    for (int s = 0; s < kFoldStreams; ++s) take(row_of(s), totals[s]);
  }
}

template <class Fold>
[[gnu::flatten]] void fold_along_rows(const FoldBlock& given) {
  const FoldBlock block = given;
  for_each_row_total<Fold>(block, [&](Index row, typename Fold::Total total) {
    store(block.totals + row * Index{sizeof total}, total);
  });
}

template <class Fold, auto AlongRows>
constexpr FoldLoops kFoldLoops{
    kTypeOf<typename Fold::In>,     kTypeOf<typename Fold::Total>, false,
    kLanesOf<typename Fold::Total>, fold_down_columns<Fold>,       AlongRows};

template <class Fold, auto AlongRows = fold_along_rows<Fold>>
consteval Export fold(const char* name) {
  return exported<typename Fold::In, typename Fold::Total>(name, kFoldLoops<Fold, AlongRows>);
}

// The base of a fold that reads its elements as they are.
template <class TotalType, class InType>
struct PlainFold {
  using Total = TotalType;
  using In = InType;

  explicit PlainFold(const FoldBlock&) {}
  Vec<Total> lift(const Byte* from) const { return load_as<Total, In>(from); }
};

}  // namespace transom::TRANSOM_ISA
