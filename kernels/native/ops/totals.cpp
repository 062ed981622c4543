// Sums and products.

#include "lanes/byte_sums.h"
#include "ops/folds.h"
#include "ops/summation.h"

namespace transom::TRANSOM_ISA {
namespace {

template <class Total, class In>
struct Sum : PlainFold<Total, In> {
  using PlainFold<Total, In>::PlainFold;
  static constexpr Total kIdentity = 0;
  static Vec<Total> combine(Vec<Total> a, Vec<Total> b) { return a + b; }
};

template <class Total, class In>
struct SumOfSquares : Sum<Total, In> {
  using Sum<Total, In>::Sum;
  Vec<Total> lift(const Byte* from) const {
    const Vec<Total> values = load_as<Total, In>(from);
    return values * values;
  }
};

struct SumOfHighWords : Sum<s64, s64> {
  using Sum::Sum;
  Vec<s64> lift(const Byte* from) const { return load<s64>(from) >> 32; }
};

template <class Total, class In>
struct Product : PlainFold<Total, In> {
  using PlainFold<Total, In>::PlainFold;
  static constexpr Total kIdentity = 1;
  static Vec<Total> combine(Vec<Total> a, Vec<Total> b) { return a * b; }
};

template <class In>
struct ProductOfReals : Product<f32, In> {
  F32 scale;
  S32 zero_point;

  explicit ProductOfReals(const FoldBlock& block)
      : Product<f32, In>(block), scale(splat(block.scale)), zero_point(splat(block.zero_point)) {}
  F32 lift(const Byte* from) const { return to_float(load_widened<In>(from) - zero_point) * scale; }
};

// Along a row, eight bytes count as one element.
struct SumOfOctets : Sum<s64, s64> {
  using Sum::Sum;
  Vec<s64> lift(const Byte* from) const { return sum_bytes(load<s64>(from)); }
};

[[gnu::flatten]] void sum_bytes_along_rows(const FoldBlock& block) {
  FoldBlock octets = block;
  octets.columns /= 8;
  if (octets.columns < kLanesOf<s64>) return fold_along_rows<Sum<s32, u8>>(block);
  const Index columns = block.columns;
  for_each_row_total<SumOfOctets>(octets, [&](Index row, s64 total) {
    for (Index at = 8 * octets.columns; at < columns; ++at)
      total += octets.x[row * octets.pitch + at];
    store(octets.totals + row * kSize<s32>, static_cast<s32>(total));
  });
}

// In a row of up to `kPartials`, each term is a partial total. A few rows share the branches.
template <class Fold>
class ShortRows {
 public:
  [[gnu::flatten, gnu::noinline]] static void run(const FoldBlock& given) {
    const FoldBlock block = given;
    for_each_step<kRows>(block.rows, [&](Index top) {
      // Reading one stream this quickly, the hardware does not look far enough ahead.
      unroll<kRows>([&](int row) { __builtin_prefetch(block.x + (top + row + 64) * block.pitch); });
      Vectors totals;
      ShortRows(block, top).template fold<0, 1>(totals);
      unroll<kRows>([&](int row) {
        const F32 total = Fold::combine(totals[row], splat(Fold::kIdentity));
        store(block.totals + (top + row) * kSize<f32>, fold_lanes<f32>(total, Fold::combine));
      });
    });
  }

  static constexpr int kRows = 4;

 private:
  using Vectors = F32[kRows];

  ShortRows(const FoldBlock& block, Index top) : block_(block), top_(top) {}

  // Of every `Step`-th vector from `First` on.
  template <int First, int Step>
  void fold(Vectors& totals) const {
    if constexpr (Step * kLanes < kPartials) {
      fold<First, 2 * Step>(totals);
      if ((First + Step) * kLanes >= block_.columns) return;
      Vectors others;
      fold<First + Step, 2 * Step>(others);
      unroll<kRows>([&](int row) { totals[row] = Fold::combine(totals[row], others[row]); });
    } else {
      const Index at = min<Index>(First * kLanes, block_.columns - kLanes);
      unroll<kRows>([&](int row) {
        totals[row] = Fold(block_).lift(block_.x + (top_ + row) * block_.pitch + at * kSize<f32>);
      });
      if (at == First * kLanes) return;
      unroll<kRows>([&](int row) {
        totals[row] = drop_lanes<f32>(totals[row], First * kLanes - at, splat(Fold::kIdentity));
      });
    }
  }

  const FoldBlock& block_;
  Index top_;
};

template <class Fold>
[[gnu::flatten]] void blocks_along_rows(const FoldBlock& given) {
  if constexpr (kLanes > 1 && std::is_same_v<typename Fold::In, f32>) {
    if (given.columns <= kPartials && given.rows >= ShortRows<Fold>::kRows)
      return ShortRows<Fold>::run(given);
  }
  using Sums = Partials<Fold>;
  constexpr int kStreams = kLanes == 1 ? 1 : max(16 / Sums::kVectors, 1);  // as registers allow
  constexpr Index kBytes = kSize<typename Fold::In>;
  const FoldBlock block = given;
  const Fold fold(block);
  const Index whole = block.columns / kPartials * kPartials,
              share = divide_up(block.rows, kStreams);
  for (Index first = 0; first < share; ++first) {
    const auto row_of = [&](int stream) { return min(first + stream * share, block.rows - 1); };
    const Byte* rows[kStreams];
    unroll<kStreams>([&](int s) { rows[s] = block.x + row_of(s) * block.pitch; });
    Sums sums[kStreams];
    for (Index at = 0; at < whole; at += kPartials) {
      unroll<kStreams>([&](int s) {
        unroll_vectors<Sums::kVectors>(
            [&](int v) { sums[s].add(v, fold.lift(rows[s] + (at + v * Sums::kWidth) * kBytes)); });
      });
    }
    unroll<kStreams>([&](int s) {
      sums[s].add_rest(whole, block.columns,
                       [&](Index at) { return fold.lift(rows[s] + at * kBytes); });
      store(block.totals + row_of(s) * kSize<typename Fold::Total>, sums[s].total());
    });
  }
}

template <class Fold>
[[gnu::flatten]] void halves_down_columns(const FoldBlock& given) {
  using Total = typename Fold::Total;
  const FoldBlock block = given;
  const Fold fold(block);
  const Vec<Total> identity = splat(Fold::kIdentity);
  const auto total_below = [&](const Byte* top) {
    const auto pair = [&](int row) {
      const Vec<Total> upper = fold.lift(top + row * block.pitch);
      const int below = row + kHalvedRows / 2;
      return below < block.rows ? Fold::combine(upper, fold.lift(top + below * block.pitch))
                                : upper;
    };
    const auto four = [&](int row) {
      if (row >= block.rows) return identity;
      const Vec<Total> upper = pair(row);
      return row + 2 < block.rows ? Fold::combine(upper, pair(row + 2)) : upper;
    };
    return Fold::combine(identity, Fold::combine(four(0), four(1)));
  };
  const Index last = max<Index>(block.columns - kLanesOf<Total>, 0);
  for (Index plane = 0; plane < block.planes; ++plane) {
    for (Index next = 0; next < block.columns; next += kLanesOf<Total>) {
      const Index at = min(next, last);
      store(block.totals + (plane * block.columns + at) * kSize<Total>,
            total_below(block.x + plane * block.plane_pitch + at * kSize<typename Fold::In>));
    }
  }
}

template <class Fold>
void pairs_along_rows(const FoldBlock& block) {
  using Total = typename Fold::Total;
  for (Index row = 0; row < block.rows; ++row) {
    Pairs<Fold> pairs;
    for (Index at = 0; at < block.columns; ++at)
      pairs.push(read<Total>(block.x + row * block.pitch + at * kSize<Total>));
    store(block.totals + row * kSize<Total>, pairs.total());
  }
}

template <class Fold>
constexpr FoldLoops kRoundingLoops = [] {
  FoldLoops loops = kFoldLoops<Fold, blocks_along_rows<Fold>>;
  loops.in_halves = halves_down_columns<Fold>;
  if constexpr (std::is_same_v<typename Fold::In, typename Fold::Total>)
    loops.in_pairs = pairs_along_rows<Fold>;
  return loops;
}();

template <class Fold, auto... AlongRows>
consteval Export total(const char* name) {
  if constexpr (kIsFloat<typename Fold::Total>) {
    return exported<typename Fold::In, typename Fold::Total>(name, kRoundingLoops<Fold>);
  } else {
    return fold<Fold, AlongRows...>(name);
  }
}

}  // namespace

#define FLOATS(Fold, name) \
  total<Fold<f32, f32>>(name), total<Fold<f32, f16>>(name), total<Fold<f64, f64>>(name)
#define SHORTS(Fold, Total, name) total<Fold<Total, u16>>(name), total<Fold<Total, s16>>(name)
#define WIDE(Fold, Total, name) \
  total<Fold<Total, u32>>(name), total<Fold<Total, s32>>(name), total<Fold<Total, s64>>(name)
#define INTEGERS(Fold, name)                                                       \
  total<Fold<s64, u8>>(name), total<Fold<s64, s8>>(name), SHORTS(Fold, s64, name), \
      WIDE(Fold, s64, name)

TRANSOM_EXPORTS(FLOATS(Sum, "sum"), INTEGERS(Sum, "sum"), total<Sum<s16, u8>>("sum"),
                total<Sum<s16, s16>>("sum"), total<Sum<s32, u8>, sum_bytes_along_rows>("sum"),
                total<Sum<s32, s8>>("sum"), SHORTS(Sum, s32, "sum"), total<Sum<s32, s32>>("sum"),
                total<SumOfHighWords>("sum_high"),

                FLOATS(SumOfSquares, "sum_square"), INTEGERS(SumOfSquares, "sum_square"),
                total<SumOfSquares<s32, u8>>("sum_square"),
                total<SumOfSquares<s32, s8>>("sum_square"), WIDE(SumOfSquares, f32, "sum_square"),

                FLOATS(Product, "prod"), INTEGERS(Product, "prod"), SHORTS(Product, f32, "prod"),
                WIDE(Product, f32, "prod"), total<ProductOfReals<u8>>("prod"),
                total<ProductOfReals<s8>>("prod"));

}  // namespace transom::TRANSOM_ISA
