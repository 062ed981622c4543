// Sums and products.

#include "micro/folds.h"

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

}  // namespace

#define FLOATS(Fold, name) fold<Fold<f32, f32>>(name), fold<Fold<f32, f16>>(name)
#define INTEGERS(Fold, Total, name)                                                       \
  fold<Fold<Total, u8>>(name), fold<Fold<Total, s8>>(name), fold<Fold<Total, u16>>(name), \
      fold<Fold<Total, s16>>(name), fold<Fold<Total, s32>>(name)

constinit const FoldKernel kTotalFolds[] = {
    FLOATS(Sum, "sum"),
    fold<Sum<s16, u8>>("sum"),
    fold<Sum<s16, s16>>("sum"),
    INTEGERS(Sum, s32, "sum"),
    INTEGERS(Sum, s64, "sum"),
    fold<Sum<s64, s64>>("sum"),

    FLOATS(SumOfSquares, "sum_square"),
    fold<SumOfSquares<s32, u8>>("sum_square"),
    fold<SumOfSquares<s32, s8>>("sum_square"),
    INTEGERS(SumOfSquares, s64, "sum_square"),

    FLOATS(Product, "prod"),
    INTEGERS(Product, s64, "prod"),
    fold<Product<s64, s64>>("prod"),
    fold<ProductOfReals<u8>>("prod"),
    fold<ProductOfReals<s8>>("prod"),
    {},
};

}  // namespace transom::TRANSOM_ISA
