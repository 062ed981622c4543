#pragma once

#include <nanobind/nanobind.h>

namespace transom {

// Adds every kernel but the products.
void bind_kernels(nanobind::module_& module);

}  // namespace transom
