// Sums and products.

#include "lanes/byte_sums.h"
#include "ops/folds.h"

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

}  // namespace

#define FLOATS(Fold, name) \
  fold<Fold<f32, f32>>(name), fold<Fold<f32, f16>>(name), fold<Fold<f64, f64>>(name)
#define SHORTS(Fold, Total, name) fold<Fold<Total, u16>>(name), fold<Fold<Total, s16>>(name)
#define WIDE(Fold, Total, name) \
  fold<Fold<Total, u32>>(name), fold<Fold<Total, s32>>(name), fold<Fold<Total, s64>>(name)
#define INTEGERS(Fold, name)                                                     \
  fold<Fold<s64, u8>>(name), fold<Fold<s64, s8>>(name), SHORTS(Fold, s64, name), \
      WIDE(Fold, s64, name)

TRANSOM_EXPORTS(FLOATS(Sum, "sum"), INTEGERS(Sum, "sum"), fold<Sum<s16, u8>>("sum"),
                fold<Sum<s16, s16>>("sum"), fold<Sum<s32, u8>, sum_bytes_along_rows>("sum"),
                fold<Sum<s32, s8>>("sum"), SHORTS(Sum, s32, "sum"), fold<Sum<s32, s32>>("sum"),
                fold<SumOfHighWords>("sum_high"),

                FLOATS(SumOfSquares, "sum_square"), INTEGERS(SumOfSquares, "sum_square"),
                fold<SumOfSquares<s32, u8>>("sum_square"),
                fold<SumOfSquares<s32, s8>>("sum_square"), WIDE(SumOfSquares, f32, "sum_square"),

                FLOATS(Product, "prod"), INTEGERS(Product, "prod"), SHORTS(Product, f32, "prod"),
                WIDE(Product, f32, "prod"), fold<ProductOfReals<u8>>("prod"),
                fold<ProductOfReals<s8>>("prod"));

}  // namespace transom::TRANSOM_ISA
