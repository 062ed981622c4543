// Activation functions.

#include "lanes/exp.h"
#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr u32 kSignBit = 0x80000000;

F32 negative_magnitude(F32 v) { return bit_cast<F32>(bit_cast<U32>(v) | kSignBit); }

// These take the value and two constants.

F32 clamped(F32 v, F32 low, F32 high) { return clamp(v, low, high); }

F32 leaky_relu(F32 v, F32 alpha, F32) { return v > 0 ? v : v * alpha; }

F32 hard_sigmoid(F32 v, F32 alpha, F32 beta) { return clamp(v * alpha + beta, F32{}, splat(1.f)); }

F32 hard_swish(F32 v, F32, F32) { return v * (clamp(v + 3, F32{}, splat(6.f)) * (1.f / 6)); }

// These take the value and exp(-rate * |value|).

TRANSOM_INLINE F32 sigmoid(F32 v, F32 decay) { return (v > 0 ? splat(1.f) : decay) / (1 + decay); }

TRANSOM_INLINE F32 tanh(F32 v, F32 decay) {
  const F32 square = v * v;
  const U32 magnitude = bit_cast<U32>((1 - decay) / (1 + decay));
  // Near zero 1 - decay cancels, and the series keeps the relative precision.
  const F32 series = v * fma(square, fma(square, splat(2.f / 15), splat(-1.f / 3)), splat(1.f));
  return square < 1.f / 64 ? series : bit_cast<F32>(magnitude | (bit_cast<U32>(v) & kSignBit));
}

template <F32 Function(F32, F32, F32)>
struct Activation : Step<kLanes, f32, f32> {
  F32 first, second;

  explicit Activation(const MapConstants& c)
      : first(splat(c.floats[0])), second(splat(c.floats[1])) {}

  void operator()(Byte* out, const Byte* x) const {
    store(out, Function(load<f32>(x), first, second));
  }
};

template <F32 Function(F32, F32), int Rate>
struct Smooth : Step<kExpStep, f32, f32> {
  static constexpr int kCost = 3;

  void operator()(Byte* out, const Byte* x) const {
    const auto value = [x](int v) { return load<f32>(x + v * kSize<F32>); };
    F32 decays[kExpVectors];
    unroll<kExpVectors>([&](int v) { decays[v] = f32{Rate} * negative_magnitude(value(v)); });
    exp_of_negative(decays);
    unroll<kExpVectors>([&](int v) { store(out + v * kSize<F32>, Function(value(v), decays[v])); });
  }
};

struct LookUp : Step<kLanesOf<u8>, u8, u8> {
  static constexpr int kCost = 4;
  const Byte* table;

  explicit LookUp(const MapConstants& c) : table(c.table) {}

  void operator()(Byte* out, const Byte* x) const { store(out, look_up_256(table, load<u8>(x))); }
};

}  // namespace

constinit const RowKernel kActivationRows[] = {
    row<Activation<clamped>>("clamp"),
    row<Activation<leaky_relu>>("leaky_relu"),
    row<Activation<hard_sigmoid>>("hard_sigmoid"),
    row<Activation<hard_swish>>("hard_swish"),
    row<Smooth<sigmoid, 1>>("sigmoid"),
    row<Smooth<tanh, 2>>("tanh"),
    row<LookUp>("look_up"),
    {},
};

}  // namespace transom::TRANSOM_ISA
