// Softmax. A NaN needs no care here: it reaches the sum, and from there every result.
// `Softmax.constants` lists the constants.

#include "generated/maths.h"
#include "ops/line_loops.h"
#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kBytes = kSize<f32>;

// Each step of exp waits for the last, so the loops go a few vectors at a time.
constexpr int kExpVectors = 4;
constexpr Index kExpStep = kExpVectors * kLanes;
using Vectors = F32[kExpVectors];

template <class Body>
TRANSOM_INLINE void each(const Body& body) {
  unroll<kExpVectors>(body);
}

F32 vector(const Byte* from, int v) { return load<f32>(from + v * kSize<F32>); }
void put(Byte* to, int v, F32 values) { store(to + v * kSize<F32>, values); }

F32 larger(F32 a, F32 b) { return a > b ? a : b; }
F32 plus(F32 a, F32 b) { return a + b; }

// exp(beta * (x - highest)). A small beta could bring an overflowing difference back into range, so
// then the values are halved first.
class Weight {
 public:
  explicit Weight(f32 beta)
      : is_plain_(beta == 1), before_(splat(beta < 1 ? 0.5f : 1.f)), after_(beta / before_) {}

  void operator()(const Byte* x, const Vectors& highest, Vectors& weights) const {
    if (is_plain_) {
      each([&](int v) { weights[v] = vector(x, v) - highest[v]; });
    } else {
      each([&](int v) { weights[v] = fma(vector(x, v), before_, -highest[v] * before_) * after_; });
    }
    Pack<f32, kExpStep> pack;
    each([&](int v) { pack.of[v] = weights[v]; });
    pack = exp_of_negative(pack);
    each([&](int v) { weights[v] = pack.of[v]; });
  }

 private:
  bool is_plain_;
  F32 before_, after_;
};

template <class Combine>
TRANSOM_INLINE F32 fold_vectors(const Vectors& vectors, const Combine& combine) {
  static_assert(kExpVectors == 4);
  return combine(combine(vectors[0], vectors[1]), combine(vectors[2], vectors[3]));
}

[[gnu::flatten]] void along_rows_f32(const LineBlock& given, const MapConstants& constants) {
  const LineBlock block = given;
  const Weight weigh(constants.floats[0]);
  // The last step overlaps the one before, so this many of its lanes have been counted already.
  const Index last = block.columns - kExpStep, seen = round_up(last, kExpStep) - last;

  for (Index row = 0; row < block.rows; ++row) {
    const Byte* x = block.inputs[0].data + row * block.inputs[0].pitch;
    Byte* out = block.out.data + row * block.out.pitch;
    Vectors highest, tail, weights;
    each([&](int v) { highest[v] = vector(x, v); });
    for_each_step<kExpStep>(block.columns, [&](Index at) {
      each([&](int v) { highest[v] = larger(highest[v], vector(x + at * kBytes, v)); });
    });
    const F32 overall = splat(fold_lanes<f32>(fold_vectors(highest, larger), larger));
    each([&](int v) { highest[v] = overall; });

    weigh(x + last * kBytes, highest, tail);
    each([&](int v) {
      weights[v] = lane_numbers<s32>() >= static_cast<s32>(seen - v * kLanes) ? tail[v] : F32{};
    });
    F32 sums = fold_vectors(weights, plus);
    for (Index at = 0; at < last; at += kExpStep) {
      // The next row arrives while this one keeps the arithmetic busy.
      for (Index line = 0; line < kExpStep * kBytes; line += kCacheLineBytes) {
        __builtin_prefetch(x + block.inputs[0].pitch + at * kBytes + line);
        __builtin_prefetch(out + block.out.pitch + at * kBytes + line);
      }
      weigh(x + at * kBytes, highest, weights);
      each([&](int v) { put(out + at * kBytes, v, weights[v]); });
      sums += fold_vectors(weights, plus);
    }
    const F32 factor = splat(1 / fold_lanes<f32>(sums, plus));
    for (Index at = 0; at < last; at += kExpStep) {
      each([&](int v) { put(out + at * kBytes, v, vector(out + at * kBytes, v) * factor); });
    }
    each([&](int v) { put(out + last * kBytes, v, tail[v] * factor); });
  }
}

[[gnu::flatten]] void down_columns_f32(const LineBlock& given, const MapConstants& constants) {
  const LineBlock block = given;
  const Weight weigh(constants.floats[0]);
  for_each_step<kExpStep>(block.columns, [&](Index column) {
    const auto x = [&](Index row) {
      return block.inputs[0].data + row * block.inputs[0].pitch + column * kBytes;
    };
    const auto out = [&](Index row) {
      return block.out.data + row * block.out.pitch + column * kBytes;
    };
    Vectors highest, weights, sums = {};
    each([&](int v) { highest[v] = vector(x(0), v); });
    for (Index row = 1; row < block.rows; ++row) {
      each([&](int v) { highest[v] = larger(highest[v], vector(x(row), v)); });
    }
    for (Index row = 0; row < block.rows; ++row) {
      weigh(x(row), highest, weights);
      each([&](int v) { put(out(row), v, weights[v]); });
      each([&](int v) { sums[v] += weights[v]; });
    }
    Vectors factors;
    each([&](int v) { factors[v] = 1 / sums[v]; });
    for (Index row = 0; row < block.rows; ++row) {
      each([&](int v) { put(out(row), v, vector(out(row), v) * factors[v]); });
    }
  });
}

template <class T>
T highest_of(const T* x, Index count) {
  T highest = x[0];
  if (count < kLanesOf<T>) {
    for (Index at = 1; at < count; ++at) highest = max(highest, x[at]);
    return highest;
  }
  Vec<T> highs = splat(highest);
  for_each_step<kLanesOf<T>>(count, [&](Index at) { highs = max(highs, load<T>(x + at)); });
  return fold_lanes<T>(highs, max<Vec<T>>);
}

template <class T>
[[gnu::flatten]] void along_rows_quantized(const LineBlock& given, const MapConstants& constants) {
  constexpr Index kPiece = 1024;
  const LineBlock block = given;
  const S32 zero_point = splat<s32>(constants.integers[0]);
  s32 weights[kPiece] = {};
  Byte results[kPiece];

  for (Index row = 0; row < block.rows; ++row) {
    const T* x = reinterpret_cast<const T*>(block.inputs[0].data + row * block.inputs[0].pitch);
    const s32* at_highest =
        reinterpret_cast<const s32*>(constants.table) + highest_of(x, block.columns);
    const auto look_up = [&](Index begin) {
      const Index count = min(kPiece, block.columns - begin);
      s64 sum = 0;
#pragma GCC unroll 4
      for (Index at = 0; at < count; ++at) sum += weights[at] = at_highest[-x[begin + at]];
      return sum;
    };
    // Going backwards leaves the first piece's weights in place.
    s64 sum = 0;
    for (Index begin = (block.columns - 1) / kPiece * kPiece; begin >= 0; begin -= kPiece) {
      sum += look_up(begin);
    }
    const F32 factor = splat(static_cast<f32>(constants.floats[0]) / static_cast<f32>(sum));
    for (Index begin = 0; begin < block.columns; begin += kPiece) {
      if (begin > 0) look_up(begin);
      const Index count = min(kPiece, block.columns - begin);
      for (Index at = 0; at < count; at += kNarrowingStep) {
        store_narrowed<T>(results + at, [&](Index lane) {
          const S32 steps = round_for_narrowing(load_as_float<s32>(weights + at + lane) * factor);
          return min(steps, splat(1 << 30)) + zero_point;
        });
      }
      __builtin_memcpy(block.out.data + row * block.out.pitch + begin, results, count);
    }
  }
}

constexpr int kCost = 8;
constexpr LineLoops kFloats{kCost, along_rows_f32, down_columns_f32};
template <class T>
constexpr LineLoops kQuantized{kCost, along_rows_quantized<T>};

}  // namespace

TRANSOM_EXPORTS(exported<f32, f32>("softmax", kFloats), exported<u8, u8>("softmax", kQuantized<u8>),
                exported<s8, s8>("softmax", kQuantized<s8>));

}  // namespace transom::TRANSOM_ISA
