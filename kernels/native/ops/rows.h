// Making a row loop from the arithmetic of one step.
#pragma once

#include "core/exports.h"
#include "lanes/fetch.h"
#include "lanes/pack.h"
#include "ops/row_loops.h"

namespace transom::TRANSOM_ISA {

// The base of a step: a functor that computes N results when called with a pointer to them and one
// to each input's, and returns whether one of them failed its check.
template <Index Elements, class Out, class... In>
struct Step {
  static constexpr Index N = Elements;
  static constexpr int kCost = 1;
  static_assert(N <= kSweepElements);

  // A copy, which the compiler knows that no store can change.
  MapConstants constants;

 private:
  // A shorter row's runs would share pages, which gains nothing.
  static constexpr Index kLeastSweptElements = 16 << 10;
  // A longer formula hides the wait for memory, and its late stores can hold up another run's
  // loads.
  static constexpr int kMostSweptCost = 2;
  // Its instructions fill the core's window, though, so it has to ask for what lies further on.
  template <class Derived>
  static constexpr bool kFetches = kLanes > 1 && (Derived::kCost > kMostSweptCost || kLanes == 16);
  static constexpr Index kLeastFetchedElements = 1024;
  // How much of one run a sweep does before it turns to the next.
  static constexpr Index kTurn = [] {
    Index widest = kSize<Out>;
    ((widest = max(widest, kSize<In>)), ...);
    return 512 / widest;
  }();
  // About four runs over all the inputs. Where the output is the bulk, one streams it best.
  static constexpr Index kSweptRuns = sizeof...(In) == 1 ? 4 : 2;
  static constexpr Index kStreamedRuns = kSize<Out> > (kSize<In> + ...) ? 1 : kSweptRuns;

  template <class Derived, bool Streams>
  [[gnu::flatten, gnu::noinline]] static bool run(const Byte* const* inputs, Byte* out, Index count,
                                                  const MapConstants& constants) {
    return walk<Derived, Streams>(inputs, out, count, constants, std::index_sequence_for<In...>());
  }

  template <class Derived>
  static constexpr RowLoops kLoops{Derived::kCost, run<Derived, false>, run<Derived, kCanStream>};

  template <class Derived, bool Streams, size_t... I>
  static bool walk(const Byte* const* inputs, Byte* out, Index count, const MapConstants& constants,
                   std::index_sequence<I...>) {
    const Derived step{{constants}};
    const Byte* const in[] = {inputs[I]...};
    bool failed = false;
    const auto compute = [&](Byte* to, Index at) { failed |= step(to, in[I] + at * kSize<In>...); };
    if constexpr (Streams) {
      stream_steps(count, out, compute);
    } else if (N > kLeastRowElements && count < N) {
      // Only the widest lanes take more than a row may have.
      Byte padded[sizeof...(In) + 1][N * kSize<f64>] = {};
      (__builtin_memcpy(padded[I + 1], in[I], count * kSize<In>), ...);
      const Byte* const whole[] = {padded[I + 1]...};
      failed = run<Derived, false>(whole, padded[0], N, constants);
      __builtin_memcpy(out, padded[0], count * kSize<Out>);
    } else {
      const bool sweeps =
          Derived::kCost <= kMostSweptCost && count >= kLeastSweptElements && turns_pay();
      const Index ahead = count >= kLeastFetchedElements ? kAheadBytes : 0;
      sweep<N>(count - count % N, sweeps ? kSweptRuns : 1, [&](Index at) {
        if constexpr (kFetches<Derived>) {
          (fetch<In>(in[I] + ahead, at), ...);
          fetch<Out>(out + ahead, at);
        }
        compute(out + at * kSize<Out>, at);
      });
      if (count % N) {
        // The last step overlaps the one before, so it needs no arithmetic of its own.
        const Byte* const last[] = {in[I] + (count - N) * kSize<In>...};
        failed |= run<Derived, false>(last, out + (count - N) * kSize<Out>, N, constants);
      }
    }
    return failed;
  }

  template <class T>
  TRANSOM_INLINE static void fetch(const Byte* row, Index at) {
    unroll<divide_up(N * kSize<T>, kCacheLineBytes)>([&](int line) __attribute__((always_inline)) {
      __builtin_prefetch(row + at * kSize<T> + line * kCacheLineBytes);
    });
  }

  // Takes turns among distant runs, which keeps more reads in flight.
  template <Index Stride, class Body>
  static void sweep(Index count, Index runs, const Body& body) {
    const Index share = runs == 1 ? count : round_up(divide_up(count, runs), kTurn);
    const Index turn = runs == 1 ? count : kTurn;
    for (Index first = 0; first < share; first += turn) {
      for (Index begin = first; begin < count; begin += share) {
        const Index end = min(begin + turn, count);
        for (Index at = begin; at < end; at += Stride) body(at);
      }
    }
  }

  // The compiler keeps `results` in registers, if they are read in the size that they were written.
  template <class Compute>
  static void stream_steps(Index count, Byte* out, const Compute& compute) {
    constexpr Index kUnit = std::is_same_v<Out, f16> ? kLanes * kSize<f16> : kSize<U8>;
    typedef u8 Stored __attribute__((vector_size(kUnit)));
    static_assert(N * kSize<Out> % kUnit == 0);
    sweep<N>(count, turns_pay() ? kStreamedRuns : 1, [&](Index at) {
      Byte results[N * kSize<Out>];
      compute(results, at);
      unroll<sizeof results / kUnit>([&](int unit) {
        stream(out + at * kSize<Out> + unit * kUnit, read<Stored>(results + unit * kUnit));
      });
    });
  }

 public:
  template <class Derived>
  static consteval Export describe(const char* name) {
    return exported<Out, In...>(name, kLoops<Derived>);
  }
};

template <class S>
consteval Export row(const char* name) {
  return S::template describe<S>(name);
}

// Narrowing is cheapest for four vectors at once.
constexpr Index kNarrowingStep = 4 * kLanes;

// Stores the S32 that `compute(element)` gives for the vectors of a narrowing step.
template <class T, class Compute>
TRANSOM_INLINE void store_narrowed(Byte* to, const Compute& compute) {
  store_saturated<T>(to, compute(0), compute(kLanes), compute(2 * kLanes), compute(3 * kLanes));
}

}  // namespace transom::TRANSOM_ISA
