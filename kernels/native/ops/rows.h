// Making a row kernel from the arithmetic of one step.
#pragma once

#include "lanes/lanes.h"
#include "ops/exports.h"

namespace transom::TRANSOM_ISA {

// How much of one run a sweep does before it turns to the next.
constexpr Index kTurnBytes = 512;

template <class... T>
constexpr Index widest() {
  Index bytes = 0;
  ((bytes = max(bytes, kSize<T>)), ...);
  return bytes;
}

// The base of a step: a functor that is made from the constants, and computes `Elements` results
// when called with a pointer to them and one to each input's.
template <Index Elements, class Out, class... In>
struct Step {
  static_assert(Elements <= kLeastRowElements);
  static constexpr int kCost = 1;

  template <class Derived>
  static constexpr RowKernel describe(const char* name) {
    constexpr Walk kSweep = kLanes > 1 ? Walk::kSweep : Walk::kInOrder;
    constexpr Walk kStream = kCanStream ? Walk::kStream : kSweep;
    return {name,
            sizeof...(In),
            {kTypeOf<In>...},
            kTypeOf<Out>,
            Derived::kCost,
            run<Derived, Walk::kInOrder>,
            run<Derived, kSweep>,
            run<Derived, kStream>};
  }

 private:
  enum class Walk { kInOrder, kSweep, kStream };

  template <class Derived, Walk How>
  [[gnu::flatten]] static void run(const Byte* const* inputs, Byte* out, Index count,
                                   const MapConstants& constants) {
    if constexpr (std::is_constructible_v<Derived, const MapConstants&>) {
      walk<How>(Derived(constants), count, out, inputs);
    } else {
      walk<How>(Derived(), count, out, inputs);
    }
  }

  // Unpacks the input pointers into arguments, so that they live in registers.
  template <Walk How, class Derived, class... Pointer>
  TRANSOM_INLINE static void walk(const Derived& step, Index count, Byte* out,
                                  const Byte* const* inputs, Pointer... in) {
    if constexpr (sizeof...(in) < sizeof...(In)) {
      walk<How>(step, count, out, inputs, in..., inputs[sizeof...(in)]);
    } else {
      const auto compute = [&](Byte* to, Index at) { step(to, (in + at * kSize<In>)...); };
      const auto in_place = [&](Index at) { compute(out + at * kSize<Out>, at); };
      if constexpr (How == Walk::kInOrder) {
        for_each_step<Elements>(count, in_place);
      } else if constexpr (How == Walk::kSweep) {
        sweep<kSweptRuns, Elements>(count, in_place);
      } else {
        stream_steps(count, out, compute);
      }
    }
  }

  // About four runs over all the inputs. Where the output is the bulk, one streams it best.
  static constexpr Index kSweptRuns = sizeof...(In) == 1 ? 4 : 2;
  static constexpr Index kStreamedRuns = kSize<Out> > (kSize<In> + ...) ? 1 : kSweptRuns;

  // Takes turns among distant runs.
  template <Index Runs, Index Stride, class Body>
  TRANSOM_INLINE static void sweep(Index count, const Body& body) {
    constexpr Index kTurn = kTurnBytes / widest<Out, In...>();
    const Index share = round_up(divide_up(count, Runs), kTurn);
    for (Index first = 0; first < share; first += kTurn) {
      for (Index begin = first; begin < count; begin += share) {
        const Index end = min(begin + kTurn, count);
        for (Index at = begin; at < end; at += Stride) body(at);
      }
    }
  }

  // The compiler keeps `results` in registers, if they are read in the size that they were written.
  template <class Compute>
  TRANSOM_INLINE static void stream_steps(Index count, Byte* out, const Compute& compute) {
    constexpr Index kUnit = std::is_same_v<Out, f16> ? kLanes * kSize<f16> : kSize<U8>;
    constexpr Index kStride = max(Elements, kUnit / kSize<Out>);
    typedef u8 Unit __attribute__((vector_size(kUnit)));
    sweep<kStreamedRuns, kStride>(count, [&](Index at) {
      Byte results[kStride * kSize<Out>];
      unroll<kStride / Elements>(
          [&](int s) { compute(results + s * Elements * kSize<Out>, at + s * Elements); });
      unroll<sizeof results / kUnit>([&](int unit) {
        stream(out + at * kSize<Out> + unit * kUnit, read<Unit>(results + unit * kUnit));
      });
    });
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
