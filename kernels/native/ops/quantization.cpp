// Into, out of and between quantized types, and the element-wise stages of an integer product.

#include "lanes/output_stage.h"
#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

// sat(rne(x * floats[0]) + integers[0]), where NaN counts as 0.
template <class Out>
struct Quantize : Step<kNarrowingStep, Out, f32> {
  F32 factor;
  S32 zero_point;

  explicit Quantize(const MapConstants& c)
      : factor(splat(c.floats[0])), zero_point(splat<s32>(c.integers[0])) {}

  void operator()(Byte* out, const Byte* x) const {
    store_narrowed<Out>(out, [&](Index at) {
      const F32 steps = load<f32>(x + at * kSize<f32>) * factor;
      const S32 rounded = steps == steps ? round_for_narrowing(steps) : S32{};
      return clamp(rounded, splat(-(1 << 30)), splat(1 << 30)) + zero_point;
    });
  }
};

// sat(rne(float(x + integers[0]) * floats[0] + floats[1])). Only a sum takes the integer.
template <class Out, class In>
struct Rescale : Step<kNarrowingStep, Out, In> {
  static constexpr int kCost = 2;
  QuantizedOutput result;
  s64 addend;

  explicit Rescale(const MapConstants& c) : result(c, 0), addend(c.integers[0]) {}

  F32 value(const Byte* from) const {
    if constexpr (std::is_same_v<In, s64>) {
      Byte singles[sizeof(F32)];
      store_each<f32, kLanes>(singles,
                              [&](Index at) { return f32(element<s64>(from, at) + addend); });
      return load<f32>(singles);
    } else if constexpr (sizeof(In) > 1) {
      return to_float(load_widened<In>(from) + static_cast<s32>(addend));
    } else {
      return load_as_float<In>(from);
    }
  }

  void operator()(Byte* out, const Byte* x) const {
    store_narrowed<Out>(out, [&](Index at) { return result.quantize(value(x + at * kSize<In>)); });
  }
};

// By way of the real value.
template <class T>
struct Requantize : Step<kNarrowingStep, T, T> {
  static constexpr int kCost = 2;
  QuantizedInput<T> input;
  QuantizedOutput result;

  explicit Requantize(const MapConstants& c) : input(c, 0), result(c, 1) {}

  void operator()(Byte* out, const Byte* x) const {
    store_narrowed<T>(out, [&](Index at) { return result.quantize(input.real(x, at)); });
  }
};

template <class T>
struct Dequantize : Step<kLanes, f32, T> {
  QuantizedInput<T> input;

  explicit Dequantize(const MapConstants& c) : input(c, 0) {}

  void operator()(Byte* out, const Byte* x) const { store(out, input.real(x, 0)); }
};

struct DequantizeChannels : Step<kLanes, f32, s8, f32> {
  void operator()(Byte* out, const Byte* x, const Byte* scales) const {
    store(out, load_as_float<s8>(x) * load<f32>(scales));
  }
};

// The integers are a's zero point, b's, and the constant term.
struct OffsetContribution : Step<kLanes, s32, s32, s32, s32> {
  S32 a_zero_point, b_zero_point, constant;

  explicit OffsetContribution(const MapConstants& c)
      : a_zero_point(splat<s32>(c.integers[0])),
        b_zero_point(splat<s32>(c.integers[1])),
        constant(splat<s32>(c.integers[2])) {}

  void operator()(Byte* out, const Byte* mm, const Byte* row_sums, const Byte* column_sums) const {
    store(out, load<s32>(mm) - a_zero_point * load<s32>(column_sums) -
                   b_zero_point * load<s32>(row_sums) + constant);
  }
};

// The integers are the zero point and the lowest and highest result.
template <class Out>
struct OutputStage : Step<kNarrowingStep, Out, s32, s32, s32, s32> {
  StoredRange range;

  explicit OutputStage(const MapConstants& c)
      : range(c.integers[0], c.integers[1], c.integers[2]) {}

  void operator()(Byte* out, const Byte* x, const Byte* bias, const Byte* multipliers,
                  const Byte* shifts) const {
    store_narrowed<Out>(out, [&](Index at) {
      const auto lanes = [at](const Byte* row) { return load<s32>(row + at * kSize<s32>); };
      const FixedPointScale scale(lanes(multipliers), lanes(shifts));
      return range.apply(scale.apply(add_sat(lanes(x), lanes(bias))));
    });
  }
};

}  // namespace

#define RESCALE_TO_BYTES(In) row<Rescale<u8, In>>("rescale"), row<Rescale<s8, In>>("rescale")

constinit const RowKernel kQuantizationRows[] = {
    row<Quantize<u8>>("quantize"),
    row<Quantize<s8>>("quantize"),
    row<Quantize<u16>>("quantize"),
    RESCALE_TO_BYTES(u8),
    RESCALE_TO_BYTES(s8),
    row<Rescale<u8, s16>>("rescale"),
    RESCALE_TO_BYTES(s32),
    RESCALE_TO_BYTES(s64),
    row<Rescale<u16, u8>>("rescale"),
    row<Rescale<u16, s8>>("rescale"),
    row<Requantize<u8>>("requantize"),
    row<Requantize<s8>>("requantize"),
    row<Requantize<u16>>("requantize"),
    row<Requantize<s16>>("requantize"),
    row<Dequantize<u8>>("dequantize"),
    row<Dequantize<s8>>("dequantize"),
    row<Dequantize<u16>>("dequantize"),
    row<Dequantize<s16>>("dequantize"),
    row<DequantizeChannels>("dequantize"),
    row<OffsetContribution>("offset_contribution"),
    row<OutputStage<u8>>("output_stage"),
    row<OutputStage<s8>>("output_stage"),
    row<OutputStage<s16>>("output_stage"),
    {},
};

}  // namespace transom::TRANSOM_ISA
