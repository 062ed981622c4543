// A repeated Python call, from its arguments to its result. See runtime/python_calls.py.
#pragma once

#include <nanobind/nanobind.h>

namespace transom {

void bind_calls(nanobind::module_& module);

}  // namespace transom
