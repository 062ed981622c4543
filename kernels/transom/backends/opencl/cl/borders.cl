// What lies outside an image. See ops/vision/borders.py.

#include "common.cl"

// Only pooling excludes its border.
typedef enum { EXCLUDE, CONSTANT, REPLICATE, REFLECT_101 } Border;

// Where a side holds the value of a cell, however far outside. A border that has no such place
// gives the nearest, so the result differs from `cell` just if that is outside.
INLINE uint border_source(Border border, int cell, uint length) {
  const uint last = length - 1;
  if ((uint)cell <= last) return cell;
  if (border != REFLECT_101 || last == 0) return cell < 0 ? 0 : last;
  const uint turned = abs(cell) % (2 * last);
  return min(turned, 2 * last - turned);
}

// Whether a pixel is the border's constant, rather than the one that `border_source` gives.
INLINE bool is_constant(Border border, int y, int x, uint height, uint width) {
  return border == CONSTANT && ((uint)y >= height || (uint)x >= width);
}
