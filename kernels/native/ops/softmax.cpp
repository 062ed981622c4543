// Softmax of floats. A NaN needs no care here: it reaches the sum, and from there every result.
// `Softmax.constants` lists the constants.

#include "core/exports.h"
#include "generated/maths.h"
#include "ops/float_lines.h"

namespace transom::TRANSOM_ISA {
namespace {

template <bool IsLog>
class Softmax {
 public:
  static constexpr int kCost = 8;

  explicit Softmax(const MapConstants& constants)
      : before_(constants.floats[0]),
        after_(constants.floats[1]),
        is_plain_(before_ == 1 && after_ == 1) {}

  template <class Line>
  auto centre(const Line& line) const {
    return multiply(add(line.highest(), line.all(0)), line.all(before_));
  }

  template <class Line, class PerLine>
  PerLine factor(const Line& line, const PerLine highest) const {
    const PerLine sum = line.template sum<true>([&](auto at) {
      const auto weights = exp_of_negative(scores(line, highest, at));
      if constexpr (kKeepsWeights<Line>) line.put(at, weights);
      return weights;
    });
    return IsLog ? log(sum) : divide(line.all(1), sum);
  }

  template <class Line, class PerLine>
  void write(const Line& line, const PerLine highest, const PerLine by) const {
    line.write([&](auto at) {
      if constexpr (IsLog) {
        return subtract(scores(line, highest, at), spread(by, at));
      } else if constexpr (kKeepsWeights<Line>) {
        return multiply(line.kept(at), spread(by, at));
      } else {
        return multiply(exp_of_negative(scores(line, highest, at)), spread(by, at));
      }
    });
  }

 private:
  template <class Line>
  static constexpr bool kKeepsWeights = !IsLog && std::is_same_v<typename Line::Stored, f32>;

  template <class Line, class PerLine, Index N>
  Floats<N> scores(const Line& line, const PerLine highest, Place<N> at) const {
    const Floats<N> x = line.input(0, at), top = spread(highest, at);
    if (is_plain_) return subtract(x, top);
    return multiply(subtract(multiply(x, spread(before_, at)), top), spread(after_, at));
  }

  f32 before_, after_;
  bool is_plain_;
};

}  // namespace

TRANSOM_EXPORTS(exported<f32, f32>("softmax", kFloatLines<Softmax<false>, f32>),
                exported<f16, f16>("softmax", kFloatLines<Softmax<false>, f16>),
                exported<f32, f32>("log_softmax", kFloatLines<Softmax<true>, f32>),
                exported<f16, f16>("log_softmax", kFloatLines<Softmax<true>, f16>));

}  // namespace transom::TRANSOM_ISA
