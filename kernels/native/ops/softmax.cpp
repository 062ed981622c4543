// Softmax. A NaN needs no care here: it reaches the sum, and from there every result.
// `Softmax.constants` lists the constants.

#include "generated/maths.h"
#include "ops/float_lines.h"
#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr int kSoftmaxCost = 8;

template <bool IsLog>
class Softmax {
 public:
  static constexpr int kCost = kSoftmaxCost;

  explicit Softmax(const MapConstants& constants)
      : before_(constants.floats[0]), after_(constants.floats[1]) {}

  template <class Line>
  void operator()(const Line& line) const {
    using PerLine = typename Line::PerLine;
    constexpr bool kKeepsWeights = !IsLog && std::is_same_v<typename Line::Stored, f32>;
    const bool is_plain = before_ == 1 && after_ == 1;
    const PerLine highest = multiply(add(line.highest(), PerLine{}), line.all(before_));
    const auto scores = [&](auto at) {
      const auto x = line.input(0, at), top = spread(highest, at);
      if (is_plain) return subtract(x, top);
      return multiply(subtract(multiply(x, spread(before_, at)), top), spread(after_, at));
    };
    const PerLine sum = line.template sum<true>([&](auto at) {
      const auto weights = exp_of_negative(scores(at));
      if constexpr (kKeepsWeights) line.put(at, weights);
      return weights;
    });
    const PerLine by = IsLog ? log(sum) : divide(line.all(1), sum);
    line.write([&](auto at) {
      if constexpr (IsLog) {
        return subtract(scores(at), spread(by, at));
      } else {
        return multiply(kKeepsWeights ? line.kept(at) : exp_of_negative(scores(at)),
                        spread(by, at));
      }
    });
  }

 private:
  f32 before_, after_;
};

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

template <class T>
constexpr LineLoops kQuantized{kSoftmaxCost, along_rows_quantized<T>};

}  // namespace

TRANSOM_EXPORTS(exported<f32, f32>("softmax", kFloatLines<Softmax<false>, f32>),
                exported<f16, f16>("softmax", kFloatLines<Softmax<false>, f16>),
                exported<f32, f32>("log_softmax", kFloatLines<Softmax<true>, f32>),
                exported<f16, f16>("log_softmax", kFloatLines<Softmax<true>, f16>),
                exported<u8, u8>("quantized_softmax", kQuantized<u8>),
                exported<s8, s8>("quantized_softmax", kQuantized<s8>));

}  // namespace transom::TRANSOM_ISA
