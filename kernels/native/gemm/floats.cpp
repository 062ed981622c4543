#include "gemm/tiles/floats.h"

#include "gemm/tiled.h"

namespace transom::TRANSOM_ISA::gemm {

constinit const Method kFloatTiles = Tiled<FloatTile>::kMethod;

}  // namespace transom::TRANSOM_ISA::gemm
