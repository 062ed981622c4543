// The least, the greatest and the median of rows of unsigned integers.

#include "core/exports.h"
#include "lanes/fetch.h"
#include "ops/filter_steps.h"
#include "ops/sorting_network.h"

namespace transom::TRANSOM_ISA {
namespace {

// Of a step over a list of rows.
constexpr int kVectors = 4;

template <class T>
TRANSOM_INLINE Index offset_of(Index at, int vector) {
  return at * kSize<T> + vector * kSize<Vec<T>>;
}

template <class T, bool Largest>
[[gnu::flatten]] void extreme(Rows rows, Index taps, int /*bits*/, Index count, Byte* to) {
  for_each_long_step<kVectors * kLanesOf<T>>(count, [&](Index at) {
    fetch_ahead<kVectors * kSize<Vec<T>>>(to + at * kSize<T>);
    Vec<T> best[kVectors];
    unroll<kVectors>([&](int i) { best[i] = load<T>(rows[0] + offset_of<T>(at, i)); });
    for (Index tap = 1; tap < taps; ++tap) {
      unroll<kVectors>([&](int i) {
        const Vec<T> x = load<T>(rows[tap] + offset_of<T>(at, i));
        best[i] = Largest ? max(best[i], x) : min(best[i], x);
      });
    }
    unroll<kVectors>([&](int i) { store(to + offset_of<T>(at, i), best[i]); });
  });
}

// It is the largest number with at most half of the values below it, found from its top bit down.
template <class T>
[[gnu::flatten]] void median(Rows rows, Index taps, int bits, Index count, Byte* to) {
  using V = Vec<T>;
  for_each_long_step<kVectors * kLanesOf<T>>(count, [&](Index at) {
    V found[kVectors] = {};
    for (T bit = T{1} << (bits - 1); bit; bit >>= 1) {
      V below[kVectors] = {};
      for (Index tap = 0; tap < taps; ++tap) {
        unroll<kVectors>([&](int i) {
          below[i] +=
              load<T>(rows[tap] + offset_of<T>(at, i)) < V(found[i] | bit) ? splat<T>(1) : V{};
        });
      }
      unroll<kVectors>(
          [&](int i) { found[i] |= below[i] <= splat<T>(taps / 2) ? splat(bit) : V{}; });
    }
    unroll<kVectors>([&](int i) { store(to + offset_of<T>(at, i), found[i]); });
  });
}

template <class T, int Size>
[[gnu::flatten]] void sort_runs(const Byte* from, Index step, Index count, Byte* to, Index pitch) {
  for_each_long_step<kLanesOf<T>>(count, [&](Index at) {
    fetch_ahead<kSize<Vec<T>>>(from + at * kSize<T>);
    Vec<T> run[Size];
    unroll<Size>([&](int i) { run[i] = load<T>(from + at * kSize<T> + i * step); });
    merge_runs<1>(run);
    unroll<Size>([&](int i) { store(to + at * kSize<T> + i * pitch, run[i]); });
  });
}

// Two windows share all rows but one. Only the middle Size + 1 of the shared cells can be a median,
// which is then the middle of those and of the window's own row.
template <class T, int Size>
[[gnu::flatten]] void select_pair(Rows sorted, Index pitch, Index count, Byte* upper, Byte* lower) {
  constexpr int kFirst = Size * Size / 2 - Size;
  const Byte* const rows[] = {upper, lower};
  for_each_long_step<kLanesOf<T>>(count, [&](Index at) {
    const auto cell = [&](int row, int rank) {
      return load<T>(sorted[row] + at * kSize<T> + rank * pitch);
    };
    for (const Byte* row : rows)
      fetch_ahead<kSize<Vec<T>>>(row + at * kSize<T>, 2 * (lower - upper));
    Vec<T> shared[(Size - 1) * Size];
    unroll<Size - 1>([&](int row) {
      unroll<Size>([&](int rank) { shared[row * Size + rank] = cell(row + 1, rank); });
    });
    merge_runs<Size>(shared);
    const auto with_row = [&](int row) {
      Vec<T> middle = shared[kFirst + Size];
      unroll<Size>(
          [&](int i) { middle = min(middle, max(shared[kFirst + i], cell(row, Size - 1 - i))); });
      return middle;
    };
    const Vec<T> first = with_row(0), second = with_row(Size);
    store(upper + at * kSize<T>, first);
    store(lower + at * kSize<T>, second);
  });
}

constexpr u32 kSign = 1u << 31;

template <u32 Nan>
TRANSOM_INLINE Vec<u32> key(Vec<u32> bits) {
  const Vec<u32> ordered = bits ^ (Vec<u32>(S32(bits) >> 31) | kSign);
  return S32(bits & ~kSign) > 0x7F800000 ? splat(Nan) : ordered;
}

TRANSOM_INLINE Vec<u32> unkey(Vec<u32> key) { return key ^ (Vec<u32>(S32(~key) >> 31) | kSign); }

template <auto Change>
[[gnu::flatten]] void recode(const Byte* from, Index count, Byte* to) {
  for_each_long_step<kLanes>(count, [&](Index at) {
    store(to + at * kSize<u32>, Change(load<u32>(from + at * kSize<u32>)));
  });
}

template <class T, bool Largest>
constexpr RankLoop kExtreme{extreme<T, Largest>};
template <class T>
constexpr RankLoop kMedian{median<T>};
template <class T, int Size>
constexpr NetworkLoops kNetwork{sort_runs<T, Size>, select_pair<T, Size>};
template <auto Change>
constexpr ConvertLoop kRecode{recode<Change>};

}  // namespace

#define RANKS(T)                                                                 \
  exported<T>("min", kExtreme<T, false>), exported<T>("max", kExtreme<T, true>), \
      exported<T>("median", kMedian<T>), exported<T>("3x3", kNetwork<T, 3>),     \
      exported<T>("5x5", kNetwork<T, 5>)
TRANSOM_EXPORTS(RANKS(u8), RANKS(u16), RANKS(u32), exported<u8>("7x7", kNetwork<u8, 7>),
                exported("key_nan_first", kRecode<key<0>>),
                exported("key_nan_last", kRecode<key<~0u>>), exported("unkey", kRecode<unkey>));

}  // namespace transom::TRANSOM_ISA
