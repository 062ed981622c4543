// Softmax. A NaN needs no care here: it reaches the sum, and from there every result.

#include "lanes/exp.h"
#include "micro/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kBytes = kSize<f32>;

F32 larger(F32 a, F32 b) { return a > b ? a : b; }
F32 plus(F32 a, F32 b) { return a + b; }

// exp(beta * (x - highest)). A small beta could bring an overflowing difference back into range, so
// then the values are halved first.
class Weight {
 public:
  explicit Weight(f32 beta) : before_(splat(beta < 1 ? 0.5f : 1.f)), after_(beta / before_) {}

  F32 operator()(const Byte* x, F32 highest) const {
    return exp_of_negative(fma(load<f32>(x), before_, -highest * before_) * after_);
  }

 private:
  F32 before_, after_;
};

[[gnu::flatten]] void along_rows_f32(const SoftmaxBlock& given, const SoftmaxConstants& constants) {
  const SoftmaxBlock block = given;
  const Weight weight(constants.beta);
  const Index last = block.columns - kLanes;
  // The last vector overlaps the one before; these are its lanes that are new.
  const auto unseen = lane_numbers<s32>() >= static_cast<s32>(round_up(last, kLanes) - last);

  for (Index row = 0; row < block.rows; ++row) {
    const Byte* x = block.x + row * block.x_pitch;
    Byte* out = block.out + row * block.out_pitch;
    F32 highs[4];
    unroll<4>([&](int v) { highs[v] = load<f32>(x); });
    for_each_step<4 * kLanes>(block.columns, [&](Index at) {
      unroll<4>(
          [&](int v) { highs[v] = larger(highs[v], load<f32>(x + (at + v * kLanes) * kBytes)); });
    });
    const F32 high = larger(larger(highs[0], highs[1]), larger(highs[2], highs[3]));
    const F32 highest = splat(fold_lanes<f32>(high, larger));

    const F32 tail = weight(x + last * kBytes, highest);
    F32 sums = unseen ? tail : F32{};
    for (Index at = 0; at < last; at += kLanes) {
      const F32 weights = weight(x + at * kBytes, highest);
      store(out + at * kBytes, weights);
      sums += weights;
    }
    const F32 factor = splat(1 / fold_lanes<f32>(sums, plus));
    for (Index at = 0; at < last; at += kLanes) {
      store(out + at * kBytes, load<f32>(out + at * kBytes) * factor);
    }
    store(out + last * kBytes, tail * factor);
  }
}

[[gnu::flatten]] void down_columns_f32(const SoftmaxBlock& given,
                                       const SoftmaxConstants& constants) {
  const SoftmaxBlock block = given;
  const Weight weight(constants.beta);
  for_each_step<kLanes>(block.columns, [&](Index column) {
    const auto x = [&](Index row) { return block.x + row * block.x_pitch + column * kBytes; };
    const auto out = [&](Index row) { return block.out + row * block.out_pitch + column * kBytes; };
    F32 highest = load<f32>(x(0)), sums{};
    for (Index row = 1; row < block.rows; ++row) highest = larger(highest, load<f32>(x(row)));
    for (Index row = 0; row < block.rows; ++row) {
      const F32 weights = weight(x(row), highest);
      store(out(row), weights);
      sums += weights;
    }
    const F32 factors = 1 / sums;
    for (Index row = 0; row < block.rows; ++row) store(out(row), load<f32>(out(row)) * factors);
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
[[gnu::flatten]] void along_rows_quantized(const SoftmaxBlock& given,
                                           const SoftmaxConstants& constants) {
  constexpr Index kPiece = 1024;
  const SoftmaxBlock block = given;
  const S32 zero_point = splat(constants.zero_point);
  s32 weights[kPiece] = {};
  Byte results[kPiece];

  for (Index row = 0; row < block.rows; ++row) {
    const T* x = reinterpret_cast<const T*>(block.x + row * block.x_pitch);
    const s32* at_highest = constants.weights + highest_of(x, block.columns);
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
    const F32 factor = splat(constants.out_factor / static_cast<f32>(sum));
    for (Index begin = 0; begin < block.columns; begin += kPiece) {
      if (begin > 0) look_up(begin);
      const Index count = min(kPiece, block.columns - begin);
      for (Index at = 0; at < count; at += kNarrowingStep) {
        store_narrowed<T>(results + at, [&](Index lane) {
          const S32 steps = round_for_narrowing(load_as_float<s32>(weights + at + lane) * factor);
          return min(steps, splat(1 << 30)) + zero_point;
        });
      }
      __builtin_memcpy(block.out + row * block.out_pitch + begin, results, count);
    }
  }
}

}  // namespace

constinit const SoftmaxKernels kSoftmaxKernels = {
    along_rows_f32, down_columns_f32, along_rows_quantized<u8>, along_rows_quantized<s8>};

}  // namespace transom::TRANSOM_ISA
