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

  nb::class_<Encoding>(module, "Encoding")
      .def(nb::init<u8, u8, bool>(), nb::arg(), nb::arg(), nb::arg("is_half") = false);
  nb::enum_<Activation>(module, "Activation")
      .value("none", Activation::kNone)
      .value("sigmoid", Activation::kSigmoid)
      .value("silu", Activation::kSilu);
  nb::class_<Taps>(module, "Taps").def(nb::init<Index, Index, Index, Index>());

  nb::class_<ProductConfig>(module, "ProductConfig")
      .def(nb::init<>())
      .def_rw("input_encoding", &ProductConfig::input_encoding)
      .def_rw("weight_encoding", &ProductConfig::weight_encoding)
      .def_rw("vertical", &ProductConfig::vertical)
      .def_rw("horizontal", &ProductConfig::horizontal)
      .def_rw("grouped", &ProductConfig::grouped)
      .def_rw("output", &ProductConfig::output)
      .def_rw("in_floats", &ProductConfig::in_floats)
      .def_rw("factors", &ProductConfig::factors)
      .def_rw("terms", &ProductConfig::terms)
      .def_rw("zero_point", &ProductConfig::zero_point)
      .def_rw("low", &ProductConfig::low)
      .def_rw("high", &ProductConfig::high)
      .def_rw("least", &ProductConfig::least)
      .def_rw("greatest", &ProductConfig::greatest)
      .def_rw("activation", &ProductConfig::activation)
      .def_rw("has_addend", &ProductConfig::has_addend)
      .def_rw("stage_inputs", &ProductConfig::stage_inputs);

  nb::class_<Pack, Kernel>(module, "Pack")
      .def(nb::init<const Target&, std::string_view, const ProductConfig&>())
      .def("packed_bytes", &Pack::packed_bytes);
  nb::class_<Multiply, Kernel>(module, "Multiply")
      .def(nb::init<const Target&, std::string_view, const ProductConfig&, bool>());
}

}  // namespace transom::gemm
