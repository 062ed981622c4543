#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/kernels.h"
#include "drivers/detector.h"
#include "drivers/find_points.h"
#include "drivers/hog.h"
#include "drivers/hysteresis.h"
#include "drivers/track.h"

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
  nb::class_<Hysteresis, Kernel>(module, "Hysteresis").def(nb::init<const Target&>());

  nb::class_<HogCells::Side>(module, "CellSide").def(nb::init<Index, Index>());
  nb::class_<HogCells, Kernel>(module, "HogCells")
      .def(nb::init<const Target&, HogCells::Side, HogCells::Side, Border, u8, Index, Index>());
  nb::enum_<BlockNorm::Kind>(module, "NormKind")
      .value("L2_HYS", BlockNorm::kL2Hys)
      .value("L2", BlockNorm::kL2)
      .value("L1_SQRT", BlockNorm::kL1Sqrt);
  nb::class_<BlockNorm>(module, "BlockNorm").def(nb::init<BlockNorm::Kind, f32, f32>());
  nb::class_<HogBlocks::Side>(module, "BlockSide").def(nb::init<Index, Index>());
  nb::class_<HogBlocks, Kernel>(module, "HogBlocks")
      .def(nb::init<const Target&, HogBlocks::Side, HogBlocks::Side, BlockNorm>());

  nb::class_<Track::Level>(module, "TrackLevel").def(nb::init<Index, Index, f32, f32, f32, f32>());
  nb::class_<Track, Kernel>(module, "Track").def(nb::init<const Target&, Track::Level>());
}

}  // namespace transom
