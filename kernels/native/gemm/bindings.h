#pragma once

#include <nanobind/nanobind.h>

namespace transom::gemm {

void bind_products(nanobind::module_& module);

}  // namespace transom::gemm
