#include "gemm/tiles/floats.h"

#include "gemm/in_place.h"
#include "gemm/tiled.h"

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("float_tiles", Tiled<FloatTile, LocatedPatches>::kMethod));
}  // namespace transom::TRANSOM_ISA
