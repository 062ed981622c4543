#include "bindings/kernels.h"
#include "drivers/color.h"
#include "drivers/histogram.h"
#include "drivers/lookup.h"

namespace nb = nanobind;

namespace transom {

void bind_pixels(nb::module_& module) {
  nb::class_<ConvertColor, Kernel>(module, "ConvertColor")
      .def(nb::init<const Target&, bool, bool, bool>());
  nb::class_<Lookup, Kernel>(module, "Lookup").def(nb::init<const Target&, Type, Index>());
  nb::class_<Histogram, Kernel>(module, "Histogram").def(nb::init<const Target&, Index, Index>());
  nb::class_<Equalize, Kernel>(module, "Equalize").def(nb::init<const Target&, bool>());
}

}  // namespace transom
