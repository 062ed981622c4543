// The smallest and largest elements, and where they lie.

#include "lanes/pack.h"
#include "ops/folds.h"

namespace transom::TRANSOM_ISA {
namespace {

template <bool Largest, class Total>
constexpr Total worst() {
  if constexpr (kIsFloat<Total>) {
    return Largest ? -__builtin_inff() : __builtin_inff();
  } else {
    return Largest ? kLowest<Total> : kHighest<Total>;
  }
}

// Elements are compared in their own type, but f16 as f32.
template <class In>
using Comparable = std::conditional_t<std::is_same_v<In, f16>, f32, In>;

template <bool Largest, class In, class Total = Comparable<In>>
struct Extreme : PlainFold<Total, In> {
  using PlainFold<Total, In>::PlainFold;
  static constexpr Total kIdentity = worst<Largest, Total>();
  static Vec<Total> combine(Vec<Total> a, Vec<Total> b) { return extreme<Largest, Total>(a, b); }
};

// To share lanes with their indices, elements are widened to 32 bits.
template <class In>
using Indexed = std::conditional_t<sizeof(Comparable<In>) == 4, Comparable<In>, s32>;

template <bool Largest, class In>
struct ColumnExtremes {
  using Fold = Extreme<Largest, In, Indexed<In>>;
  ColumnTotals<Fold> best;
  S32 rows;

  void reset() {
    best.reset();
    rows = S32{};
  }
  void fetch(const FoldBlock& block, Index column) {
    best.fetch(block, column);
    rows = load<s32>(block.indices + column);
  }
  void add(const Fold& fold, const Byte* from, Index row) {
    const auto values = fold.lift(from), held = best.totals;
    // A NaN passes neither test, so the first one wins for good.
    const auto stays = (Largest ? values <= held : values >= held) | (held != held);
    best.totals = stays ? held : values;
    rows = stays ? rows : splat(static_cast<s32>(row));
  }
  void put(const FoldBlock& block, Index column) const {
    best.put(block, column);
    store(block.indices + column, rows);
  }
};

// The index of the first element that is NaN or equals `wanted`. There is one.
template <class In>
[[gnu::noinline]] Index find_first(const Byte* row, Index columns, Comparable<In> wanted) {
  constexpr Index kWidth = kLanesOf<Comparable<In>>;
  const auto matches = [&](Index at) {
    const auto values = load_as<Comparable<In>, In>(row + at * kSize<In>);
    return (values == wanted) | (values != values);
  };
  Index at = 0;
  while (at + 4 * kWidth < columns && !any(matches(at) | matches(at + kWidth) |
                                           matches(at + 2 * kWidth) | matches(at + 3 * kWidth))) {
    at += 4 * kWidth;
  }
  while (at + kWidth < columns && !any(matches(at))) at += kWidth;
  at = min(at, columns - kWidth);
  return at + first_set<Comparable<In>>(matches(at));
}

// Finding the extreme and then searching the cached row for it beats carrying indices along.
template <bool Largest, class In>
[[gnu::flatten]] void index_along_rows(const FoldBlock& given) {
  const FoldBlock block = given;
  for_each_row_total<Extreme<Largest, In>>(block, [&](Index row, Comparable<In> best) {
    store(block.totals + row * kSize<s32>, static_cast<Indexed<In>>(best));
    block.indices[row] = find_first<In>(block.x + row * block.pitch, block.columns, best);
  });
}

template <bool Largest, class In, class Columns = ColumnExtremes<Largest, In>>
constexpr FoldLoops kIndexLoops{kTypeOf<In>,
                                kTypeOf<Indexed<In>>,
                                true,
                                kLanesOf<Comparable<In>>,
                                fold_down_columns<typename Columns::Fold, Columns>,
                                index_along_rows<Largest, In>};

template <bool Largest, class In>
consteval Export indexed(const char* name) {
  return exported<In, Indexed<In>>(name, kIndexLoops<Largest, In>);
}

}  // namespace

#define VALUES(In) fold<Extreme<false, In>>("min"), fold<Extreme<true, In>>("max")
#define ALL_FOUR(In) VALUES(In), indexed<false, In>("argmin"), indexed<true, In>("argmax")

TRANSOM_EXPORTS(ALL_FOUR(u8), ALL_FOUR(s8), ALL_FOUR(u16), ALL_FOUR(s16), ALL_FOUR(u32),
                ALL_FOUR(s32), ALL_FOUR(f16), ALL_FOUR(f32), VALUES(s64), VALUES(f64));

}  // namespace transom::TRANSOM_ISA
