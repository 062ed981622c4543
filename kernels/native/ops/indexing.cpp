// From indices to offsets, and reading or updating the rows that lie there.

#include "core/exports.h"
#include "lanes/fetch.h"
#include "lanes/pack.h"
#include "ops/dense_rows.h"
#include "ops/indexing_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

template <class Stored>
bool locate(const AxisIndices& given, s64* offsets) {
  const AxisIndices c = given;
  const auto offset_of = [&]<class V>(V index, V start, V& missed) {
    index = index < 0 ? index + c.extent : index;
    const V outside = (index < 0) | (index >= c.extent) | (start == kNowhere);
    missed |= outside;
    return outside ? V{} + kNowhere : start + index * c.stride;
  };
  Vec<s64> lanes_missed = {};
  s64 missed = 0;
  Index at = 0;
  for (; c.step == kSize<Stored> && at + kLanesOf<s64> <= c.count; at += kLanesOf<s64>) {
    const Vec<s64> index = load_widened_64<Stored>(c.indices + at * kSize<Stored>);
    store(offsets + at, offset_of(index, load<s64>(offsets + at), lanes_missed));
  }
  for (; at < c.count; ++at) {
    offsets[at] = offset_of(s64{read<Stored>(c.indices + at * c.step)}, offsets[at], missed);
  }
  return !missed && !any(lanes_missed);
}

template <class T, class Stored, bool Gathers>
Index pick(const AxisIndices& given, const Picks& picks) {
  constexpr int kStep = 4;
  const AxisIndices c = given;
  const Picks p = picks;
  const auto is_inside = [&](s64 index) { return u64(index) < u64(c.extent); };
  Index at = 0;
  for (; at + kStep <= c.count; at += kStep) {
    __builtin_prefetch(p.ahead + at * p.ahead_step);
#pragma GCC unroll 4
    for (int lane = 0; lane < kStep; ++lane) {
      const Index each = at + lane;
      s64 index = read<Stored>(c.indices + each * kSize<Stored>);
      if (!is_inside(index)) [[unlikely]] {
        if (!is_inside(index += c.extent)) return each;
      }
      Byte *const x = p.x + index * c.stride, *const other = p.selection + each * kSize<T>;
      Gathers ? store(other, read<T>(x)) : store(x, read<T>(other));
    }
  }
  return at;
}

// Calls `body(x's row, the selection's)`. The hardware cannot foresee where x is read next.
template <class Body>
TRANSOM_INLINE void for_each_row(const IndexedRows r, const Body& body) {
  constexpr Index kRowsAhead = 8;
  for (Index row = 0; row < r.count; ++row) {
    __builtin_prefetch(r.x + r.offsets[min(row + kRowsAhead, r.count - 1)]);
    body(r.x + r.offsets[row], r.selection + row * r.step);
  }
}

template <class Body>
TRANSOM_INLINE void for_each_element(const IndexedRows r, const Body& body) {
  if (r.columns == 1) {
#pragma GCC unroll 4
    for (Index row = 0; row < r.count; ++row)
      body(r.x + r.offsets[row], r.selection + row * r.step);
    return;
  }
  for_each_row(r, [&](Byte* x, Byte* selection) {
    for (Index column = 0; column < r.columns; ++column) {
      body(x + column * r.x_column_stride, selection + column * r.selection_column_stride);
    }
  });
}

bool are_dense(const IndexedRows& r, Index itemsize) {
  return r.columns > 1 && r.x_column_stride == itemsize && r.selection_column_stride == itemsize;
}

// A row of a few lines ends before the hardware has begun to follow it.
constexpr Index kLeastFetchedBytes = 4 * kCacheLineBytes;

void gather_fetching(const IndexedRows r, Index bytes) {
  const Index rows_ahead = divide_up(kAheadBytes, bytes);
  for (Index row = 0; row < r.count; ++row) {
    const Byte* const from = r.x + r.offsets[row];
    Byte* const to = r.selection + row * r.step;
    const Index ahead = r.offsets[min(row + rows_ahead, r.count - 1)] - r.offsets[row];
    for_each_step<kCacheLineBytes>(bytes, [&](Index at) {
      fetch_ahead<kCacheLineBytes>(from + at, ahead), fetch_ahead<kCacheLineBytes>(to + at);
      unroll<kCacheLineBytes / kSize<U8>>(
          [&](int v) { store(to + at + v * kSize<U8>, load<u8>(from + at + v * kSize<U8>)); });
    });
  }
}

template <bool Gathers>
[[gnu::noinline]] void move_rows(const IndexedRows& r, Index bytes) {
  if (Gathers && kLanes > 1 && kLeastFetchedBytes <= bytes && bytes <= kAheadBytes)
    return gather_fetching(r, bytes);
  copy_rows(bytes, [&](const auto& copy) {
    for_each_row(r, [&](Byte* x, Byte* other) { Gathers ? copy(other, x) : copy(x, other); });
  });
}

template <class T, bool Gathers>
bool move(const IndexedRows& r) {
  if (are_dense(r, kSize<T>)) {
    move_rows<Gathers>(r, r.columns * kSize<T>);
  } else {
    for_each_element(r, [](Byte* x, Byte* other) {
      Gathers ? store(other, read<T>(x)) : store(x, read<T>(other));
    });
  }
  return true;
}

enum Op { kAdd, kSubtract, kMultiply, kMin, kMax };

template <class T, Op op>
TRANSOM_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) {
  if constexpr (op == kMin || op == kMax) {
    return extreme<op == kMax, T>(a, b);
  } else {
    return Vec<T>(op == kAdd ? a + b : op == kSubtract ? a - b : a * b);
  }
}

// A lone element fills a vector, so that it gets the same arithmetic.
template <class T, Op op>
TRANSOM_INLINE void update_one(Byte* x, const Byte* update) {
  const Vec<T> result = combine<T, op>(splat(read<T>(x)), splat(read<T>(update)));
  store(x, read<T>(&result));
}

template <class T, Op op>
bool update(const IndexedRows& r) {
  if (!are_dense(r, kSize<T>)) {
    for_each_element(r, [](Byte* x, const Byte* update) { update_one<T, op>(x, update); });
    return true;
  }
  for_each_row(r, [bytes = r.columns * kSize<T>](Byte* x, const Byte* update) {
    Index at = 0;
    for (; at + kSize<Vec<T>> <= bytes; at += kSize<Vec<T>>) {
      store(x + at, combine<T, op>(load<T>(x + at), load<T>(update + at)));
    }
    for (; at < bytes; at += kSize<T>) update_one<T, op>(x + at, update + at);
  });
  return true;
}

template <Op op>
bool update_checked(const IndexedRows& r) {
  bool overflowed = false;
  for_each_element(r, [&](Byte* x, const Byte* update) {
    s64 a = read<s64>(x), b = read<s64>(update);
    overflowed |= op == kAdd        ? __builtin_add_overflow(a, b, &a)
                  : op == kSubtract ? __builtin_sub_overflow(a, b, &a)
                                    : __builtin_mul_overflow(a, b, &a);
    store(x, a);
  });
  return !overflowed;
}

template <class T>
constexpr LocatingLoops kLocate{locate<T>};
template <class T, class Stored, bool Gathers>
constexpr PickingLoops kPick{pick<T, Stored, Gathers>};
template <class T, bool Gathers>
constexpr IndexingLoops kMove{move<T, Gathers>};

// Wrapping arithmetic is the same for signed and unsigned types.
template <class T, Op op>
constexpr IndexingLoops kUpdate = []() -> IndexingLoops {
  if constexpr (kIsFloat<T> || op == kMin || op == kMax) {
    return {update<T, op>};
  } else if constexpr (sizeof(T) == 8) {
    return {update_checked<op>};
  } else {
    return {update<std::make_unsigned_t<T>, op>};
  }
}();

}  // namespace

#define LOCATE(T) exported<T>("locate", kLocate<T>)
#define PICKS(T, I) \
  exported<T, I>("gather", kPick<T, I, true>), exported<T, I>("replace", kPick<T, I, false>)
#define MOVES(T)                                                                      \
  PICKS(T, s32), PICKS(T, u32), PICKS(T, s64), exported<T>("gather", kMove<T, true>), \
      exported<T>("replace", kMove<T, false>)
#define UPDATES(T)                                                                          \
  exported<T>("add", kUpdate<T, kAdd>), exported<T>("subtract", kUpdate<T, kSubtract>),     \
      exported<T>("multiply", kUpdate<T, kMultiply>), exported<T>("min", kUpdate<T, kMin>), \
      exported<T>("max", kUpdate<T, kMax>)

TRANSOM_EXPORTS(LOCATE(s32), LOCATE(u32), LOCATE(s64), MOVES(s8), MOVES(s16), MOVES(s32),
                MOVES(s64), UPDATES(u8), UPDATES(s8), UPDATES(u16), UPDATES(s16), UPDATES(u32),
                UPDATES(s32), UPDATES(s64), UPDATES(f32), UPDATES(f64));

}  // namespace transom::TRANSOM_ISA
