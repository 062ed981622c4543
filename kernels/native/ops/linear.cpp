// A stand-in for a quantized sum or difference; backends/cpu/linear.py says when it may be used.

#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

// sat(rne(a * floats[0] + (b * floats[1] + floats[2]))), fused, with a and b counted from the
// type's lowest value.
template <class T>
struct Linear : Step<kNarrowingStep, T, T, T> {
  static constexpr int kCost = 3;

  bool operator()(Byte* out, const Byte* a, const Byte* b) const {
    const auto constant = [&](int at) { return splat<f32>(this->constants.floats[at]); };
    const auto quarter = [&](int number) {
      const F32 partial = fma(to_float(load_quarter<T>(b, number)), constant(1), constant(2));
      return round_small(fma(to_float(load_quarter<T>(a, number)), constant(0), partial));
    };
    store_quarters<T>(out, quarter(0), quarter(1), quarter(2), quarter(3));
    return false;
  }
};

}  // namespace

TRANSOM_EXPORTS(row<Linear<u8>>("linear"), row<Linear<s8>>("linear"));

}  // namespace transom::TRANSOM_ISA
