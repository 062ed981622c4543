// Layer, RMS and L2 normalization along one axis. `Normalize.constants` lists the constants.

#include "core/exports.h"
#include "ops/float_lines.h"

namespace transom::TRANSOM_ISA {
namespace {

class Normalize {
 public:
  static constexpr int kCost = 2;

  explicit Normalize(const MapConstants& constants)
      : count_(constants.floats[0]),
        divisor_(constants.floats[1]),
        added_(constants.floats[2]),
        least_(constants.floats[3]),
        centres_(constants.integers[0]) {}

  template <class Line>
  auto centre(const Line& line) const {
    if (!centres_) return line.all(0);
    return divide(line.sum([&](auto at) { return line.input(0, at); }), line.all(count_));
  }

  template <class Line, class PerLine>
  PerLine factor(const Line& line, const PerLine mean) const {
    const PerLine squares = line.template sum<true>([&](auto at) {
      const auto values = subtract(line.input(0, at), spread(mean, at));
      return multiply(values, values);
    });
    const PerLine variance = add(divide(squares, line.all(divisor_)), line.all(added_));
    return add(divide(line.all(1), sqrt(larger(variance, line.all(least_)))),
               subtract(squares, squares));
  }

  template <class Line, class PerLine>
  void write(const Line& line, const PerLine mean, const PerLine factor) const {
    line.write([&](auto at) {
      auto values = multiply(subtract(line.input(0, at), spread(mean, at)), spread(factor, at));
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
