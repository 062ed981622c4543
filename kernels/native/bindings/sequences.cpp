#include <nanobind/stl/vector.h>

#include "bindings/kernels.h"
#include "drivers/fft.h"
#include "drivers/steps.h"

namespace nb = nanobind;

namespace transom {

void bind_sequences(nb::module_& module) {
  nb::class_<FftPass>(module, "FftPass").def(nb::init<Index, Index, Index>());
  nb::class_<Fft, Kernel>(module, "Fft")
      .def(nb::init<const Target&, std::vector<FftPass>, Index, int, bool, f32>());

  nb::class_<Register>(module, "Register").def(nb::init<Index, Index, Type>());
  nb::class_<Cell>(module, "Cell")
      .def(nb::init<Index, Register, Register, std::vector<Register>>())
      .def("apply", &Cell::apply)
      .def("multiply", &Cell::multiply)
      .def("total", &Cell::total);
  nb::class_<Steps, Kernel>(module, "Steps")
      .def(nb::init<const Target&, Cell, std::vector<gemm::Multiply>, std::vector<Register>, Index,
                    bool, Byte>());
}

}  // namespace transom
