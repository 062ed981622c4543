#include "bindings/kernels.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "drivers/attention.h"
#include "drivers/blockwise.h"
#include "drivers/boxes.h"
#include "drivers/chunked_reduce.h"
#include "drivers/extend.h"
#include "drivers/groups.h"
#include "drivers/indexing.h"
#include "drivers/integral.h"
#include "drivers/linear_filter.h"
#include "drivers/lines.h"
#include "drivers/map.h"
#include "drivers/movement.h"
#include "drivers/quantize_dynamic.h"
#include "drivers/rank_filter.h"
#include "drivers/reduce.h"
#include "drivers/region_kernels.h"
#include "drivers/remap.h"
#include "drivers/sample.h"
#include "drivers/separable.h"
#include "drivers/stencil.h"
#include "drivers/suppression.h"
#include "drivers/top_k.h"

namespace nb = nanobind;

namespace transom {
namespace {

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void bind_elementwise(nb::module_& module) {
  nb::class_<RowOperation>(module, "RowOperation")
      .def("__init__", [](RowOperation* self, const Target& target, std::string_view name,
                          const std::vector<Type>& types, const std::vector<f64>& floats,
                          const std::vector<s64>& integers, const nb::bytes& table) {
        new (self) RowOperation(target, name, types, floats, integers, view_of(table));
      });
  nb::class_<Map, Kernel>(module, "Map").def(nb::init<const Target&, const RowOperation&>());
  nb::class_<DecodeBoxes, Kernel>(module, "DecodeBoxes")
      .def(nb::init<const Target&, std::vector<RowOperation>>());
}

void bind_movement(nb::module_& module) {
  nb::class_<Assemble::Block>(module, "Block")
      .def(nb::init<Indices, Indices, std::optional<RowOperation>>(), nb::arg(), nb::arg(),
           nb::arg().none());
  nb::class_<Assemble, Kernel>(module, "Assemble")
      .def("__init__", [](Assemble* self, const Target& target, std::vector<Assemble::Block> blocks,
                          const nb::bytes& fill) {
        new (self) Assemble(target, std::move(blocks), std::string(view_of(fill)));
      });
  nb::class_<StridedCopy, Kernel>(module, "StridedCopy")
      .def(nb::init<const Target&, Indices, Indices, Indices>());
  nb::class_<ExtendedAxis>(module, "ExtendedAxis").def(nb::init<Index, Index, Index, Index>());
  nb::class_<Extend, Kernel>(module, "Extend")
      .def(nb::init<const Target&, std::vector<ExtendedAxis>>());
}

void bind_indexing(nb::module_& module) {
  nb::class_<Addressing>(module, "Addressing")
      .def(nb::init<Indices, Indices, Index, Index, Type, bool>());
  nb::class_<Gather, Kernel>(module, "Gather")
      .def("__init__", [](Gather* self, const Target& target, Addressing addressing, Type type,
                          const nb::bytes& fill) {
        new (self) Gather(target, std::move(addressing), type, std::string(view_of(fill)));
      });
  nb::class_<Scatter, Kernel>(module, "Scatter")
      .def(nb::init<const Target&, Addressing, std::string_view, Type, StridedCopy>());
  nb::class_<Suppression, Kernel>(module, "Suppression").def(nb::init<const Target&, f32, f32>());
}

void bind_reductions(nb::module_& module) {
  nb::class_<Fold>(module, "Fold")
      .def(nb::init<const Target&, std::string_view, Type, Type, f32, s32>());
  nb::class_<ChunkStarts>(module, "ChunkStarts").def(nb::init<Index, Index, Index>());
  nb::class_<Reduce, Kernel>(module, "Reduce")
      .def(nb::init<const Target&, const Fold&, const std::vector<int>&, bool,
                    std::optional<RowOperation>, std::optional<ChunkStarts>>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  nb::class_<ChunkedReduce, Kernel>(module, "ChunkedReduce")
      .def(nb::init<int, Index, const Reduce&, const Reduce&, const Reduce&, Indices, Indices>());
  nb::class_<QuantizeDynamic, Kernel>(module, "QuantizeDynamic")
      .def(nb::init<const Target&, Type>());
  nb::class_<IntegralImage, Kernel>(module, "IntegralImage").def(nb::init<const Target&, Type>());
}

void bind_lines(nb::module_& module) {
  nb::class_<Constants>(module, "Constants")
      .def("__init__",
           [](Constants* self, const std::vector<f64>& floats, const std::vector<s64>& integers,
              const nb::bytes& table) { new (self) Constants(floats, integers, view_of(table)); });
  nb::class_<LineKernel, Kernel>(module, "LineKernel")
      .def(nb::init<const Target&, std::string_view, const std::vector<Type>&, int,
                    const Constants&>());
  nb::class_<Moments>(module, "Moments").def(nb::init<bool, f32, f32, f32, f32>());
  nb::class_<NormalizeGroups, Kernel>(module, "NormalizeGroups")
      .def(nb::init<const Target&, Index, Moments>());
  nb::class_<TopK, Kernel>(module, "TopK").def(nb::init<const Target&, const RowOperation&, int>());
}

void bind_panel_products(nb::module_& module) {
  nb::class_<Attention, Kernel>(module, "Attention")
      .def(nb::init<const Target&, Type, f32, f32, Index>())
      .def_prop_ro("isa", &Attention::isa);
  nb::class_<Blockwise, Kernel>(module, "Blockwise")
      .def(nb::init<const Target&, int>())
      .def_prop_ro("isa", &Blockwise::isa)
      .def_prop_ro("panel_columns", &Blockwise::panel_columns);
}

// The bytes of an array, which cross over much faster than a list of its values.
template <class T>
std::vector<T> values_of(const nb::bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::copy_n(bytes.c_str(), values.size() * sizeof(T), reinterpret_cast<char*>(values.data()));
  return values;
}

void bind_images(nb::module_& module) {
  nb::class_<Sliding>(module, "Sliding").def(nb::init<Index, Index, Index, Index>());
  nb::enum_<Border>(module, "Border")
      .value("EXCLUDE", Border::kExclude)
      .value("CONSTANT", Border::kConstant)
      .value("REPLICATE", Border::kReplicate)
      .value("REFLECT_101", Border::kReflect101);
  nb::class_<Stencil, Kernel>(module, "Stencil")
      .def(nb::init<const Target&, const Fold&, std::optional<RowOperation>, std::optional<Sliding>,
                    Sliding, Sliding, Border>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg());
  nb::class_<SampleTaps>(module, "SampleTaps")
      .def("__init__", [](SampleTaps* self, const nb::bytes& first, const nb::bytes& second,
                          const nb::bytes& weights) {
        new (self)
            SampleTaps(values_of<s32>(first), values_of<s32>(second), values_of<f32>(weights));
      });
  nb::class_<Sample, Kernel>(module, "Sample")
      .def(nb::init<const Target&, Type, bool, SampleTaps, SampleTaps>());
  nb::class_<FilterTable>(module, "FilterTable")
      .def("__init__", [](FilterTable* self, const nb::bytes& first, const nb::bytes& counts,
                          const nb::bytes& weights) {
        new (self)
            FilterTable(values_of<s32>(first), values_of<s32>(counts), values_of<u32>(weights));
      });
  nb::class_<Separable, Kernel>(module, "Separable")
      .def(nb::init<const Target&, Type, Type, FilterTable, FilterTable, bool, f32>());
}

void bind_filters(nb::module_& module) {
  nb::class_<Halo>(module, "Halo").def(nb::init<Index, Index, Index>());
  nb::class_<Neighbourhood>(module, "Neighbourhood").def(nb::init<Halo, Halo, Border, u32>());
  nb::enum_<Ending::Rounding>(module, "Rounding")
      .value("FLOOR", Ending::kFloor)
      .value("NEAREST_EVEN", Ending::kNearestEven)
      .value("RECIPROCAL", Ending::kReciprocal);
  nb::class_<Division>(module, "Division").def(nb::init<Ending::Rounding, u32, u32>());
  nb::class_<LinearFilter, Kernel>(module, "LinearFilter")
      .def(nb::init<const Target&, const Neighbourhood&, Type, Type, Type, Division,
                    std::vector<f64>, std::vector<f64>, bool, Index, Index>());
  nb::class_<RankFilter, Kernel>(module, "RankFilter")
      .def(nb::init<const Target&, const Neighbourhood&, Type, std::string_view, u32>());
}

void bind_regions(nb::module_& module) {
  nb::class_<Coordinates>(module, "Coordinates").def(nb::init<f32, f32, f32, f32>());
  nb::class_<BoxAxis>(module, "BoxAxis").def(nb::init<f32, s32, Index>());
  nb::class_<Boxes>(module, "Boxes").def(nb::init<BoxAxis, BoxAxis, Index, Index, Index, bool>());
  nb::class_<RegionDriver>(module, "RegionDriver").def(nb::init<const Target&, Type, Type>());
  module.def("grid_sample", grid_sample).def("roi_align", roi_align).def("roi_pool", roi_pool);
  module.def("crop_resize", crop_resize).def("argmax_pool2d", argmax_pool2d);
  nb::enum_<MapReading>(module, "MapReading")
      .value("ROUNDED", MapReading::kRounded)
      .value("TRUNCATED", MapReading::kTruncated)
      .value("FLOORED", MapReading::kFloored)
      .value("BLEND", MapReading::kBlend)
      .value("BLEND_32NDS", MapReading::kBlend32nds)
      .value("BLEND_ACL", MapReading::kBlendAcl);
  nb::class_<Remap, Kernel>(module, "Remap")
      .def(nb::init<const Target&, Type, MapReading, Border, u32, Index, Index>());
}

}  // namespace

void bind_kernels(nb::module_& module) {
  bind_elementwise(module);
  bind_movement(module);
  bind_indexing(module);
  bind_reductions(module);
  bind_panel_products(module);
  bind_lines(module);
  bind_images(module);
  bind_filters(module);
  bind_regions(module);
}

}  // namespace transom
