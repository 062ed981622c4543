// The products' part of transom._native.

#include "gemm/bindings.h"

#include <nanobind/stl/set.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gemm/driver.h"

namespace nb = nanobind;

namespace transom::gemm {

void bind_products(nb::module_& module) {
  module.def("product_methods", [](const Target& target) {
    std::set<std::string_view> names;
    for (const Unit* unit = kUnits; unit->exports; ++unit) {
      for (const Export* each = unit->exports; unit->isa <= target.isa && each->name; ++each) {
        if (std::string_view(each->kind) == Method::kKind) names.insert(each->name);
      }
    }
    return names;
  });

  nb::class_<Encoding>(module, "Encoding").def(nb::init<u8, u8>());
  nb::class_<Taps>(module, "Taps").def(nb::init<Index, Index, Index, Index>());

  nb::class_<Recipe>(module, "Recipe")
      .def(nb::init<>())
      .def_rw("input_encoding", &Recipe::input_encoding)
      .def_rw("weight_encoding", &Recipe::weight_encoding)
      .def_rw("vertical", &Recipe::vertical)
      .def_rw("horizontal", &Recipe::horizontal)
      .def_rw("grouped", &Recipe::grouped)
      .def_rw("output", &Recipe::output)
      .def_rw("in_floats", &Recipe::in_floats)
      .def_rw("factors", &Recipe::factors)
      .def_rw("terms", &Recipe::terms)
      .def_rw("zero_point", &Recipe::zero_point)
      .def_rw("low", &Recipe::low)
      .def_rw("high", &Recipe::high)
      .def_rw("least", &Recipe::least)
      .def_rw("greatest", &Recipe::greatest);

  nb::class_<Pack, Kernel>(module, "Pack")
      .def(nb::init<const Target&, std::string_view, const Recipe&>())
      .def("packed_bytes", &Pack::packed_bytes);
  nb::class_<Multiply, Kernel>(module, "Multiply")
      .def(nb::init<const Target&, std::string_view, const Recipe&, bool>());
}

}  // namespace transom::gemm
