#include "gemm/tiled.h"
#include "gemm/tiles/avx2.h"

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("compact_tiles", Tiled<CompactTile>::kMethod));
}  // namespace transom::TRANSOM_ISA
