// Which methods each ISA has.
#pragma once

#include <span>
#include <string_view>

#include "core/target.h"
#include "gemm/product.h"

namespace transom::gemm {

struct NamedMethod {
  std::string_view name;
  const Method* method;
};

struct Toolbox {
  std::span<const NamedMethod> methods;
  const Finishes* finishes;

  // Refuses a name that the ISA lacks.
  const Method& find(std::string_view name) const;
};

Toolbox toolbox_for(Isa isa);

}  // namespace transom::gemm
