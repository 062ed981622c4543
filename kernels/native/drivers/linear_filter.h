// filter2d, blur and sobel. See ops/vision/linear_filters.py.
#pragma once

#include "drivers/row_ring.h"

namespace transom {

struct Division {
  // kFloor, kNearestEven or kReciprocal.
  Ending::Rounding rounding;
  u32 divisor, bias;
};

// Its weights are the products of `down` and `across`, or if those are empty a second input of the
// type `weights`. With `slides` they are all 1, and it keeps running sums. So they are if
// floats are summed in groups.
class LinearFilter final : public Kernel {
 public:
  LinearFilter(const Target& target, const Neighbourhood& window, Type x, Type weights, Type out,
               Division division, std::vector<f64> down, std::vector<f64> across, bool slides,
               Index group_down, Index group_across);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Index run_whole(const Array& x, const std::vector<f64>& weights, const Array& out) const;
  Index run_separable(const Array& x, const Array& out) const;
  Index run_box(const Array& x, const Array& out) const;
  Index run_grouped(const Array& x, const Array& out) const;
  bool sums_floats() const { return x_ == Type::F32 || weights_ == Type::F32; }

  Target target_;
  Neighbourhood window_;
  Type x_, weights_, out_;
  Division division_;
  std::vector<f64> down_, across_;
  bool slides_;
  Index group_down_, group_across_;
};

}  // namespace transom
