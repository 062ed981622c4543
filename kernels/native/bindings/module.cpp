// The module transom._native.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/arrays.h"
#include "bindings/calls.h"
#include "bindings/kernels.h"
#include "bindings/recording.h"
#include "core/target.h"
#include "gemm/bindings.h"

namespace nb = nanobind;

namespace transom {
namespace {

void bind_core(nb::module_& module) {
  module.def("supported_isas", supported_isas);
  module.def("has_isa", has_isa);
  module.def("take_path", take_path);
  module.def("swap_checkpoint_period", [](int ms) { return Watch::period_ms.exchange(ms); });

  nb::exception<ValueFault>(module, "ValueFault");

  nb::enum_<Type>(module, "Type")
      .value("U8", Type::U8)
      .value("S8", Type::S8)
      .value("U16", Type::U16)
      .value("S16", Type::S16)
      .value("U32", Type::U32)
      .value("S32", Type::S32)
      .value("S64", Type::S64)
      .value("F16", Type::F16)
      .value("F32", Type::F32)
      .value("F64", Type::F64);

  nb::class_<Target>(module, "Target")
      .def(nb::init<std::string_view, int>())
      .def_prop_ro("isa", &Target::isa_name)
      .def_prop_ro("lane_isa", [](const Target& target) { return target.copy->isa; })
      .def_ro("threads", &Target::threads)
      .def_rw("window_bytes", &Target::window_bytes)
      .def_rw("streaming_bytes", &Target::streaming_bytes);

  // It takes the memos and ignores them, so that the bound method can be a `Launch.run` as it is.
  nb::class_<Kernel>(module, "Kernel")
      .def("run", [](const Kernel& kernel, nb::handle inputs, nb::handle outputs,
                     nb::handle /*memos*/) { return launch(kernel, inputs, outputs); });
}

}  // namespace
}  // namespace transom

NB_MODULE(_native, module) {
  // Cached launches live as long as the interpreter, which nanobind would report as leaks.
  nb::set_leak_warnings(false);
  transom::bind_core(module);
  transom::bind_calls(module);
  transom::bind_kernels(module);
  transom::bind_pixels(module);
  transom::bind_features(module);
  transom::bind_recording(module);
  transom::gemm::bind_products(module);
  transom::bind_sequences(module);
}
