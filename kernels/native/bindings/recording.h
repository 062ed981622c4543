// Launches that run one after another with no Python in between.
#pragma once

#include <nanobind/nanobind.h>

namespace transom {

void bind_recording(nanobind::module_& module);

}  // namespace transom
