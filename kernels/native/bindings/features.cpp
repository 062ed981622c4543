#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/kernels.h"
#include "drivers/detector.h"
#include "drivers/find_points.h"

namespace nb = nanobind;

namespace transom {

void bind_features(nb::module_& module) {
  using Side = Detector::Side;
  nb::class_<Side>(module, "DetectorSide").def(nb::init<Index, Index, Index>());
  nb::class_<Detector, Kernel>(module, "Detector")
      .def(nb::init<const Target&, std::string_view, const std::vector<Type>&, Index, Side, Side,
                    Border, Index, std::vector<f64>>());
  nb::class_<FindPoints, Kernel>(module, "FindPoints")
      .def(nb::init<const Target&, Type, s64, bool, s64>());
}

}  // namespace transom
