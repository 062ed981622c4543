#include "gemm/tiled.h"
#include "gemm/tiles/integer.h"

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("tiles", Tiled<IntegerTile>::kMethod));
}  // namespace transom::TRANSOM_ISA
