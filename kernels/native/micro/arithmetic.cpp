// Element-wise arithmetic on two inputs.

#include "micro/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

struct Add {
  template <class V>
  static V apply(V a, V b) {
    return a + b;
  }
  template <class T>
  static F32 real(const QuantizedInput<T>& a, F32 centred_a, const QuantizedInput<T>& b,
                  F32 centred_b) {
    return fma(centred_a, a.scale, centred_b * b.scale);
  }
};

struct AddSaturating {
  template <class V>
  static V apply(V a, V b) {
    return add_sat(a, b);
  }
};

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
    store(out, Op::apply(fetch<A>(a), fetch<B>(b)));
  }
};

// f32 has over twice the bits, so rounding to it and then to f16 is as good as rounding once.
template <class Op>
struct Half : Step<kLanes, f16, f16, f16> {
  void operator()(Byte* out, const Byte* a, const Byte* b) const {
    store_half(out, Op::apply(load_half(a), load_half(b)));
  }
};

template <class Op, class T>
struct Quantized : Step<kNarrowingStep, T, T, T> {
  static constexpr int kCost = 4;
  QuantizedInput<T> a, b;
  QuantizedOutput result;

  explicit Quantized(const MapConstants& c) : a(c, 0), b(c, 1), result(c, 2) {}

  TRANSOM_INLINE void operator()(Byte* out, const Byte* a_row, const Byte* b_row) const {
    store_narrowed<T>(out, [&](Index at) {
      return result.quantize(Op::real(a, a.centred(a_row, at), b, b.centred(b_row, at)));
    });
  }
};

}  // namespace

#define TRANSOM_INTEGER_ROWS(Op, name)                                                             \
  row<Plain<Op, u8>>(name), row<Plain<Op, s16, u8, u8>>(name), row<Plain<Op, s16, u8, s16>>(name), \
      row<Plain<Op, s16, s16, u8>>(name), row<Plain<Op, s16>>(name), row<Plain<Op, s32>>(name),    \
      row<Plain<Op, u32>>(name)

constinit const RowKernel kArithmeticRows[] = {
    TRANSOM_INTEGER_ROWS(Add, "add"),
    TRANSOM_INTEGER_ROWS(AddSaturating, "add_saturating"),
    row<Plain<Add, f32>>("add"),
    row<Half<Add>>("add"),
    row<Quantized<Add, u8>>("add_quantized"),
    row<Quantized<Add, s8>>("add_quantized"),
    row<Quantized<Add, s16>>("add_quantized"),
    {},
};

}  // namespace transom::TRANSOM_ISA
