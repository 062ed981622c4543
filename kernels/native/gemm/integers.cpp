#include "gemm/tiled.h"
#include "gemm/tiles/integer.h"

namespace transom::TRANSOM_ISA::gemm {

constinit const Method kTiles = Tiled<IntegerTile>::kMethod;

}  // namespace transom::TRANSOM_ISA::gemm
