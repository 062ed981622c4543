// rank_filter. See ops/vision/rank_filter.py.
#pragma once

#include <string>

#include "drivers/row_ring.h"

namespace transom {

// `op` is "min", "max" or "median". A second input, if there is one, is the mask.
class RankFilter final : public Kernel {
 public:
  RankFilter(const Target& target, const Neighbourhood& window, Type type, std::string_view op,
             u32 empty_bits)
      : target_(target), window_(window), type_(type), op_(op), empty_bits_(empty_bits) {}

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  class Job;

  Target target_;
  Neighbourhood window_;
  Type type_;
  std::string op_;
  // The result of a mask of zeros.
  u32 empty_bits_;
};

}  // namespace transom
