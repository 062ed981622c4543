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
        shrink_(constants.floats[4]),
        shrunk_added_(constants.floats[5]),
        shrunk_least_(constants.floats[6]),
        centres_(constants.integers[0]) {}

  template <class Line>
  auto centre(const Line& line) const {
    return centre(line, values_of(line));
  }

  template <class Line, class PerLine>
  PerLine factor(const Line& line, const PerLine mean) const {
    return factor(line, values_of(line), mean, line.all(added_), line.all(least_));
  }

  template <class Line, class PerLine>
  void write(const Line& line, const PerLine mean, const PerLine factor) const {
    const auto failed = bit_xor(equal(factor, factor), equal(line.all(0), line.all(0)));
    if (any(failed)) [[unlikely]]
      return write_shrunk(line, failed);
    write(line, values_of(line), mean, factor);
  }

 private:
  template <class Line>
  static auto values_of(const Line& line) {
    return [&line](auto at) { return line.input(0, at); };
  }

  template <class Line, class Values>
  auto centre(const Line& line, const Values& x) const {
    if (!centres_) return line.all(0);
    return divide(line.sum(x), line.all(count_));
  }

  template <class Line, class Values, class PerLine>
  PerLine factor(const Line& line, const Values& x, const PerLine mean, const PerLine added,
                 const PerLine least) const {
    const PerLine squares = line.template sum<true>([&](auto at) {
      const auto values = subtract(x(at), spread(mean, at));
      return multiply(values, values);
    });
    const PerLine variance = add(divide(squares, line.all(divisor_)), added);
    return add(divide(line.all(1), sqrt(larger(variance, least))), subtract(squares, squares));
  }

  template <class Line, class Values, class PerLine>
  void write(const Line& line, const Values& x, const PerLine mean, const PerLine factor) const {
    line.write([&](auto at) {
      auto values = multiply(subtract(x(at), spread(mean, at)), spread(factor, at));
      if (line.has(1)) values = multiply(values, line.input(1, at));
      return line.has(2) ? add(values, line.input(2, at)) : values;
    });
  }

  // Starts again, with smaller values in the lines that failed. The line comes by value, so that
  // the caller's can stay in registers.
  template <class Line, class Mask>
  [[gnu::noinline, gnu::flatten]] void write_shrunk(const Line line, const Mask failed) const {
    const auto either = [&](f32 shrunk, f32 plain) {
      return select(failed, line.all(shrunk), line.all(plain));
    };
    const auto scale = either(shrink_, 1);
    const auto x = [&](auto at) { return multiply(line.input(0, at), spread(scale, at)); };
    const auto mean = centre(line, x);
    write(line, x, mean,
          factor(line, x, mean, either(shrunk_added_, added_), either(shrunk_least_, least_)));
  }

  f32 count_, divisor_, added_, least_, shrink_, shrunk_added_, shrunk_least_;
  bool centres_;
};

}  // namespace

#define ANY_INPUTS(T)                                                  \
  exported<T, T>("normalize_lines", kFloatLines<Normalize, T>),        \
      exported<T, T, T>("normalize_lines", kFloatLines<Normalize, T>), \
      exported<T, T, T, T>("normalize_lines", kFloatLines<Normalize, T>)

TRANSOM_EXPORTS(ANY_INPUTS(f32), ANY_INPUTS(f16));

}  // namespace transom::TRANSOM_ISA
