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
};

Toolbox toolbox_for(Isa isa);

// Refuses a name that the ISA lacks.
const Method& find_method(Isa isa, std::string_view name);

}  // namespace transom::gemm
