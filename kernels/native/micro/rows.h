// Making a row kernel from the arithmetic of one step.
#pragma once

#include "lanes/lanes.h"
#include "micro/exports.h"

namespace transom::TRANSOM_ISA {

// The base of a step: a functor that is made from the constants, and computes `Elements` results
// when called with a pointer to them and one to each input's.
template <Index Elements, class Out, class... In>
struct Step {
  static_assert(Elements <= kLeastRowElements);
  static constexpr int kCost = 1;

  template <class Derived>
  static constexpr RowKernel describe(const char* name) {
    return {name, sizeof...(In), {kTypeOf<In>...}, kTypeOf<Out>, Derived::kCost, run<Derived>};
  }

 private:
  template <class Derived>
  [[gnu::flatten]] static void run(const Byte* const* inputs, Byte* out, Index count,
                                   const MapConstants& constants) {
    if constexpr (std::is_constructible_v<Derived, const MapConstants&>) {
      walk(Derived(constants), count, out, inputs);
    } else {
      walk(Derived(), count, out, inputs);
    }
  }

  // Unpacks the input pointers into arguments, so that they live in registers.
  template <class Derived, class... Pointer>
  TRANSOM_INLINE static void walk(const Derived& step, Index count, Byte* out,
                                  const Byte* const* inputs, Pointer... in) {
    if constexpr (sizeof...(in) < sizeof...(In)) {
      walk(step, count, out, inputs, in..., inputs[sizeof...(in)]);
    } else {
      for_each_step<Elements>(
          count, [&](Index at) { step(out + at * kSize<Out>, (in + at * kSize<In>)...); });
    }
  }
};

template <class S>
constexpr RowKernel row(const char* name) {
  return S::template describe<S>(name);
}

// Narrowing is cheapest for four vectors at once.
constexpr Index kNarrowingStep = 4 * kLanes;

// Stores the S32 that `compute(element)` gives for the vectors of a narrowing step.
template <class T, class Compute>
TRANSOM_INLINE void store_narrowed(Byte* to, const Compute& compute) {
  store_saturated<T>(to, compute(0), compute(kLanes), compute(2 * kLanes), compute(3 * kLanes));
}

// For arithmetic that the lanes lack. The fixed count lets the compiler vectorise what it can.
template <class Out, Index Count, class Compute>
TRANSOM_INLINE void store_each(Byte* to, const Compute& compute) {
  Out results[Count];
  for (Index at = 0; at < Count; ++at) results[at] = compute(at);
  __builtin_memcpy(to, results, sizeof results);
}

template <class T>
TRANSOM_INLINE T element(const Byte* row, Index at) {
  return read<T>(row + at * kSize<T>);
}

template <class T>
TRANSOM_INLINE T saturate_to(s64 value) {
  return static_cast<T>(clamp<s64>(value, kLowest<T>, kHighest<T>));
}

// An input's quantization: its scale is `floats[position]`, its zero point `integers[position]`.
template <class T>
struct QuantizedInput {
  F32 scale;
  S32 zero_point;

  QuantizedInput(const MapConstants& constants, int position)
      : scale(splat(constants.floats[position])),
        zero_point(splat<s32>(constants.integers[position])) {}

  TRANSOM_INLINE F32 centred(const Byte* row, Index at) const {
    return to_float(load_widened<T>(row + at * kSize<T>) - zero_point);
  }
  TRANSOM_INLINE F32 real(const Byte* row, Index at) const { return centred(row, at) * scale; }
};

// An output's: `floats[position]` is the reciprocal of its scale, and the next its zero point.
struct QuantizedOutput {
  F32 factor, offset;

  QuantizedOutput(const MapConstants& constants, int position)
      : factor(splat(constants.floats[position])), offset(splat(constants.floats[position + 1])) {}

  TRANSOM_INLINE F32 unrounded(F32 real) const { return real * factor + offset; }
  TRANSOM_INLINE S32 quantize(F32 real) const { return round_for_narrowing(unrounded(real)); }
};

}  // namespace transom::TRANSOM_ISA
