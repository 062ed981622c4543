#include "gemm/tiles/floats.h"

#include "gemm/in_place.h"
#include "gemm/tiled.h"

namespace transom::TRANSOM_ISA::gemm {

constinit const Method kFloatTiles = Tiled<FloatTile, LocatedPatches>::kMethod;

}  // namespace transom::TRANSOM_ISA::gemm
