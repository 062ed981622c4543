// Element-wise kernels, for any strides and any broadcasting.
#pragma once

#include <string_view>
#include <vector>

#include "core/kernel.h"
#include "core/target.h"

namespace transom {

class Map final : public Kernel {
 public:
  // Runs the row kernel that has this name and these types.
  Map(const Target& target, std::string_view name, const std::vector<Type>& inputs, Type output,
      const std::vector<f32>& floats, const std::vector<s32>& integers, std::string_view table);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const RowKernel* kernel_;
  MapConstants constants_{};
};

}  // namespace transom
