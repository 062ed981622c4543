#include "gemm/tiled.h"
#include "gemm/tiles/avx2.h"

namespace transom::TRANSOM_ISA::gemm {

constinit const Method kCompactTiles = Tiled<CompactTile>::kMethod;

}  // namespace transom::TRANSOM_ISA::gemm
