// Layer, RMS and L2 normalization along one axis. `Normalize.constants` lists the constants.

#include "ops/float_lines.h"
#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

class Normalize {
 public:
  static constexpr int kCost = 3;

  explicit Normalize(const MapConstants& constants)
      : count_(constants.floats[0]),
        divisor_(constants.floats[1]),
        added_(constants.floats[2]),
        least_(constants.floats[3]),
        centres_(constants.integers[0]) {}

  template <class Line>
  void operator()(const Line& line) const {
    auto mean = line.all(0);
    if (centres_)
      mean = divide(line.sum([&](auto at) { return line.input(0, at); }), line.all(count_));
    const auto centred = [&](auto at) { return subtract(line.input(0, at), spread(mean, at)); };
    const auto squares = line.template sum<true>([&](auto at) {
      const auto values = centred(at);
      return multiply(values, values);
    });
    const auto variance = add(divide(squares, line.all(divisor_)), line.all(added_));
    const auto factor = add(divide(line.all(1), sqrt(larger(variance, line.all(least_)))),
                            subtract(squares, squares));
    line.write([&](auto at) {
      auto values = multiply(centred(at), spread(factor, at));
      if (line.has(1)) values = multiply(values, line.input(1, at));
      return line.has(2) ? add(values, line.input(2, at)) : values;
    });
  }

 private:
  f32 count_, divisor_, added_, least_;
  bool centres_;
};

}  // namespace

#define ANY_INPUTS(T)                                                  \
  exported<T, T>("normalize_lines", kFloatLines<Normalize, T>),        \
      exported<T, T, T>("normalize_lines", kFloatLines<Normalize, T>), \
      exported<T, T, T, T>("normalize_lines", kFloatLines<Normalize, T>)

TRANSOM_EXPORTS(ANY_INPUTS(f32), ANY_INPUTS(f16));

}  // namespace transom::TRANSOM_ISA
