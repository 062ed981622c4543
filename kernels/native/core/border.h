// What lies outside an image. See ops/vision/borders.py. The ISAs' code may include this too.
#pragma once

#include "core/types.h"

namespace transom {

// Only pooling excludes its border.
enum class Border { kExclude, kConstant, kReplicate, kReflect101 };

// Where a side holds the value of a cell, however far outside. A border that has no such place
// gives the nearest, so the result differs from `cell` just if that is outside.
TRANSOM_INLINE constexpr Index border_source(Border border, Index cell, Index length) {
  const Index last = length - 1;
  if (cell >= 0 && cell <= last) return cell;
  if (border != Border::kReflect101 || last == 0) return cell < 0 ? 0 : last;
  Index turned = cell < 0 ? -cell : cell;
  if (turned > 2 * last) turned %= 2 * last;
  return turned <= last ? turned : 2 * last - turned;
}

}  // namespace transom
