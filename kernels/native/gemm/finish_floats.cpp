// From float sums to the output: the bias, an addend, the clamp, an activation and the store.

#include "gemm/float_clamp.h"
#include "generated/maths.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

// How up to a vector's worth of values lie in memory.
struct Spacing {
  Index count, stride;
  bool is_half;
};

[[gnu::noinline]] F32 load_any(const Byte* from, Spacing spacing) {
  const auto [count, stride, is_half] = spacing;
  if (is_half && count == kLanes && stride == kSize<f16>) return load_as_float<f16>(from);
  Byte values[sizeof(F32)] = {};
  for (Index at = 0; at < count; ++at, from += stride) {
    is_half ? store(values + 2 * at, read<f16>(from)) : store(values + 4 * at, read<f32>(from));
  }
  return is_half ? load_as_float<f16>(values) : load_as_float<f32>(values);
}

[[gnu::noinline]] void store_any(Byte* to, Spacing spacing, F32 floats) {
  const auto [count, stride, is_half] = spacing;
  if (is_half && count == kLanes && stride == kSize<f16>) return store_float<f16>(to, floats);
  Byte values[sizeof(F32)];
  is_half ? store_float<f16>(values, floats) : store_float<f32>(values, floats);
  for (Index at = 0; at < count; ++at, to += stride) {
    is_half ? store(to, read<f16>(values + 2 * at)) : store(to, read<f32>(values + 4 * at));
  }
}

// Adjacent f32: a whole vector of them, or any number where the ISA has masks.
struct Plain {
  static bool suits(Spacing spacing) {
    return !spacing.is_half && spacing.stride == kSize<f32> &&
           (spacing.count == kLanes || kLanes == 16);
  }

#if defined(TRANSOM_WIDE_LANES)
  explicit Plain(Spacing spacing) : mask((1 << spacing.count) - 1) {}
  F32 get(const Byte* from) const { return _mm512_maskz_loadu_ps(mask, from); }
  void put(Byte* to, F32 values) const { _mm512_mask_storeu_ps(to, mask, values); }
  __mmask16 mask;
#else
  explicit Plain(Spacing) {}
  F32 get(const Byte* from) const { return load<f32>(from); }
  void put(Byte* to, F32 values) const { store(to, values); }
#endif
};

struct Any {
  F32 get(const Byte* from) const { return load_any(from, spacing); }
  void put(Byte* to, F32 values) const { store_any(to, spacing, values); }
  Spacing spacing;
};

// An activation is a long chain of steps, so this many rows go through it side by side.
constexpr int kRowsAtOnce = kLanes == 16 ? 7 : kLanes == 1 ? 1 : 3;

template <Activation Function, Index N>
TRANSOM_INLINE Pack<f32, N> activate(const Pack<f32, N>& v) {
  if constexpr (Function == Activation::kSigmoid) return sigmoid(v);
  if constexpr (Function == Activation::kSilu) {
    const auto lowest = fill<f32, N>(-__FLT_MAX__);  // an infinity times 0 would be NaN
    return multiply(select(less(v, lowest), lowest, v), sigmoid(v));
  }
  return v;
}

template <Activation Function>
[[gnu::flatten]] void finish(const Product& product, const Strip& given) {
  const Strip strip = given;
  const bool is_half = product.stage.type == Type::F16;
  const Index stride = product.out.channels.stride, addend = product.addend;
  const FloatClamp clamp(product.stage);
  for (Index at = 0; at < strip.columns; at += kLanes) {
    const Index column = strip.first_column + at, count = min(kLanes, strip.columns - at);
    F32 bias = {};
    if (product.bias) {
      const Spacing spacing = {count, product.bias_stride, is_half};
      const Byte* from = product.bias + (product.first_channel + column) * spacing.stride;
      // Sums have not been added to +0 yet, as the order has it. The bias can do that for them.
      bias += Plain::suits(spacing) ? Plain(spacing).get(from) : load_any(from, spacing);
    }
    const auto finish_rows = [&]<int Rows>(const auto access, Index first) {
      const f32* sums = static_cast<const f32*>(strip.sums) + at + first * strip.sums_stride;
      for (; first + Rows <= strip.row_count; first += Rows) {
        const auto place = [&](int row) { return strip.rows[first + row] + column * stride; };
        Pack<f32, Rows * kLanes> values;
        unroll<Rows>([&](int row) {
          values.of[row] = load<f32>(sums) + bias;
          sums += strip.sums_stride;
        });
        if (addend)
          unroll<Rows>([&](int row) { values.of[row] += access.get(place(row) + addend); });
        unroll<Rows>([&](int row) { values.of[row] = clamp(values.of[row]); });
        values = activate<Function>(values);
        unroll<Rows>([&](int row) { access.put(place(row), values.of[row]); });
      }
      return first;
    };
    const Spacing spacing = {count, stride, is_half};
    if (Plain::suits(spacing)) {
      const Index done = finish_rows.template operator()<kRowsAtOnce>(Plain(spacing), 0);
      finish_rows.template operator()<1>(Plain(spacing), done);
    } else {
      finish_rows.template operator()<1>(Any{spacing}, 0);
    }
  }
}

constexpr FloatFinishes kFinishes = {
    {finish<Activation::kNone>, finish<Activation::kSigmoid>, finish<Activation::kSilu>}};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("float_finishes", kFinishes));
}  // namespace transom::TRANSOM_ISA
