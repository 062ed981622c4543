// Element-wise comparison. One loop per type serves all six operators.

#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

// The result for each way in which two values can relate: `integers[2]` to `integers[5]` hold -1 or
// 0 for less, equal, greater and unordered.
template <class T>
struct Outcomes {
  Vec<T> less, equal, greater, unordered;

  explicit Outcomes(const MapConstants& c)
      : less(splat<T>(c.integers[2])),
        equal(splat<T>(c.integers[3])),
        greater(splat<T>(c.integers[4])),
        unordered(splat<T>(c.integers[5])) {}

  template <class V>
  Vec<T> of(V a, V b) const {
    const Vec<T> not_below = a == b ? equal : greater;
    if constexpr (std::is_same_v<V, F32>) return a < b ? less : a >= b ? not_below : unordered;
    return a < b ? less : not_below;
  }
};

struct CompareBytes : Step<kLanesOf<u8>, u8, u8, u8> {
  Outcomes<u8> outcomes;

  explicit CompareBytes(const MapConstants& c) : outcomes(c) {}

  void operator()(Byte* out, const Byte* a, const Byte* b) const {
    store(out, outcomes.of(load<u8>(a), load<u8>(b)));
  }
};

template <class T, bool IsQuantized = false>
struct Compare : Step<kNarrowingStep, u8, T, T> {
  static constexpr int kCost = 2;
  QuantizedInput<T> a, b;
  Outcomes<s32> outcomes;

  explicit Compare(const MapConstants& c) : a(c, 0), b(c, 1), outcomes(c) {}

  static auto value(const QuantizedInput<T>& input, const Byte* row, Index at) {
    if constexpr (IsQuantized) {
      return input.real(row, at);
    } else if constexpr (kIsFloat<T>) {
      return load_as_float<T>(row + at * kSize<T>);
    } else if constexpr (std::is_same_v<T, u32>) {
      return load<s32>(row + at * kSize<T>) ^ INT32_MIN;
    } else {
      return load_widened<T>(row + at * kSize<T>);
    }
  }

  void operator()(Byte* out, const Byte* a_row, const Byte* b_row) const {
    store_narrowed<s8>(
        out, [&](Index at) { return outcomes.of(value(a, a_row, at), value(b, b_row, at)); });
  }
};

}  // namespace

constinit const RowKernel kComparisonRows[] = {
    row<CompareBytes>("compare"),
    row<Compare<s16>>("compare"),
    row<Compare<s32>>("compare"),
    row<Compare<u32>>("compare"),
    row<Compare<f16>>("compare"),
    row<Compare<f32>>("compare"),
    row<Compare<u8, true>>("compare_quantized"),
    row<Compare<s8, true>>("compare_quantized"),
    row<Compare<s16, true>>("compare_quantized"),
    {},
};

}  // namespace transom::TRANSOM_ISA
