// Element-wise arithmetic on two inputs.

#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

// An operation has `apply` for plain values. One that takes quantized values also has `quantize`,
// of a = ca * sa and b = cb * sb.

struct Add {
  static auto apply(auto a, auto b) -> decltype(a) { return a + b; }
  static S32 quantize(F32 ca, F32 sa, F32 cb, F32 sb, const QuantizedOutput& out) {
    return out.quantize(fma(ca, sa, cb * sb));
  }
};

struct Subtract {
  static auto apply(auto a, auto b) -> decltype(a) { return a - b; }
  static S32 quantize(F32 ca, F32 sa, F32 cb, F32 sb, const QuantizedOutput& out) {
    return out.quantize(fma(-cb, sb, ca * sa));
  }
};

struct Multiply {
  static auto apply(auto a, auto b) -> decltype(a) { return a * b; }
  static S32 quantize(F32 ca, F32 sa, F32 cb, F32 sb, const QuantizedOutput& out) {
    return out.quantize((ca * sa) * (cb * sb));
  }
};

struct AddSaturating {
  static auto apply(auto a, auto b) { return add_sat(a, b); }
};

struct SubtractSaturating {
  static auto apply(auto a, auto b) { return subtract_sat(a, b); }
};

template <bool Largest>
struct Extremum {
  static auto apply(auto a, auto b) { return Largest ? max(a, b) : min(a, b); }
  // The output's offset holds the half that sends ties up.
  static S32 quantize(F32 ca, F32 sa, F32 cb, F32 sb, const QuantizedOutput& out) {
    const F32 a = ca * sa, b = cb * sb;
    return round_for_narrowing(floor(out.unrounded((Largest ? a > b : a < b) ? a : b)));
  }
};
using Minimum = Extremum<false>;
using Maximum = Extremum<true>;

// In the output's type, to which a u8 input is widened.
template <class Op, class Out, class A = Out, class B = Out>
struct Plain : Step<kLanesOf<Out>, Out, A, B> {
  template <class T>
  static Vec<Out> fetch(const Byte* from) {
    if constexpr (std::is_same_v<T, Out>) {
      return load<T>(from);
    } else {
      return load_u8_as_s16(from);
    }
  }

  void operator()(Byte* out, const Byte* a, const Byte* b) const {
    // A scalar lane would otherwise be promoted to int, and stored as four bytes.
    store(out, static_cast<Vec<Out>>(Op::apply(fetch<A>(a), fetch<B>(b))));
  }
};

// f32 has over twice the bits, so rounding to it and then to f16 is as good as rounding once.
template <class Op>
struct Half : Step<kLanes, f16, f16, f16> {
  void operator()(Byte* out, const Byte* a, const Byte* b) const {
    store_half(out, Op::apply(load_half(a), load_half(b)));
  }
};

template <class Out, class A = Out, class B = Out>
struct SaturatingProduct : Step<kNarrowingStep, Out, A, B> {
  void operator()(Byte* out, const Byte* a, const Byte* b) const {
    if constexpr (std::is_same_v<Out, s32>) {
      store_each<s32, kNarrowingStep>(out, [&](Index at) {
        return saturate_to<s32>(s64{element<s32>(a, at)} * element<s32>(b, at));
      });
    } else {
      store_narrowed<Out>(out, [&](Index at) {
        return load_widened<A>(a + at * kSize<A>) * load_widened<B>(b + at * kSize<B>);
      });
    }
  }
};

template <class Op, class T>
struct Quantized : Step<kNarrowingStep, T, T, T> {
  static constexpr int kCost = 4;
  QuantizedInput<T> a, b;
  QuantizedOutput result;

  explicit Quantized(const MapConstants& c) : a(c, 0), b(c, 1), result(c, 2) {}

  void operator()(Byte* out, const Byte* a_row, const Byte* b_row) const {
    store_narrowed<T>(out, [&](Index at) {
      return Op::quantize(a.centred(a_row, at), a.scale, b.centred(b_row, at), b.scale, result);
    });
  }
};

// sat(rne(a * floats[0] + (b * floats[1] + floats[2]))), fused, with a and b counted from the
// type's lowest value. It stands in for a quantized sum or difference where it gives the same
// bytes.
template <class T>
struct Linear : Step<kNarrowingStep, T, T, T> {
  static constexpr int kCost = 3;
  F32 a_factor, b_factor, offset;

  explicit Linear(const MapConstants& c)
      : a_factor(splat(c.floats[0])), b_factor(splat(c.floats[1])), offset(splat(c.floats[2])) {}

  void operator()(Byte* out, const Byte* a, const Byte* b) const {
    const auto quarter = [&](int number) {
      const F32 partial = fma(to_float(load_quarter<T>(b, number)), b_factor, offset);
      return round_small(fma(to_float(load_quarter<T>(a, number)), a_factor, partial));
    };
    store_quarters<T>(out, quarter(0), quarter(1), quarter(2), quarter(3));
  }
};

}  // namespace

#define ALIKE(Op, name) \
  row<Plain<Op, u8>>(name), row<Plain<Op, s16>>(name), row<Plain<Op, s32>>(name)
#define WIDENING(Op, name)                                               \
  row<Plain<Op, s16, u8, u8>>(name), row<Plain<Op, s16, u8, s16>>(name), \
      row<Plain<Op, s16, s16, u8>>(name)
#define INTEGERS(Op, name) ALIKE(Op, name), WIDENING(Op, name), row<Plain<Op, u32>>(name)
#define REALS(Op, name)                                                 \
  row<Plain<Op, f32>>(name), row<Quantized<Op, u8>>(name "_quantized"), \
      row<Quantized<Op, s8>>(name "_quantized")

constinit const RowKernel kArithmeticRows[] = {
    INTEGERS(Add, "add"),
    INTEGERS(AddSaturating, "add_saturating"),
    REALS(Add, "add"),
    row<Half<Add>>("add"),
    row<Linear<u8>>("linear"),
    row<Linear<s8>>("linear"),
    row<Quantized<Add, s16>>("add_quantized"),

    INTEGERS(Subtract, "subtract"),
    INTEGERS(SubtractSaturating, "subtract_saturating"),
    REALS(Subtract, "subtract"),

    ALIKE(Multiply, "multiply"),
    WIDENING(Multiply, "multiply"),
    REALS(Multiply, "multiply"),
    row<SaturatingProduct<u8>>("multiply_saturating"),
    row<SaturatingProduct<s16>>("multiply_saturating"),
    row<SaturatingProduct<s32>>("multiply_saturating"),
    row<SaturatingProduct<s16, u8, u8>>("multiply_saturating"),
    row<SaturatingProduct<s16, u8, s16>>("multiply_saturating"),
    row<SaturatingProduct<s16, s16, u8>>("multiply_saturating"),

    ALIKE(Minimum, "minimum"),
    REALS(Minimum, "minimum"),
    ALIKE(Maximum, "maximum"),
    REALS(Maximum, "maximum"),
    {},
};

}  // namespace transom::TRANSOM_ISA
