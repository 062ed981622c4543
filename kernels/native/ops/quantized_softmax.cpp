// Softmax of bytes. `Softmax.constants` lists the constants.

#include "ops/line_loops.h"
#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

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
    for (Index begin = 0, left = block.columns; left > 0; begin += kPiece, left -= kPiece) {
      if (begin > 0) look_up(begin);
      const Index count = min(kPiece, left);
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
constexpr LineLoops kQuantized{8, along_rows_quantized<T>};

}  // namespace

TRANSOM_EXPORTS(exported<u8, u8>("quantized_softmax", kQuantized<u8>),
                exported<s8, s8>("quantized_softmax", kQuantized<s8>));

}  // namespace transom::TRANSOM_ISA
