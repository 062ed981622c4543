// The rows of an image with its border.
#pragma once

#include "core/border.h"
#include "drivers/image.h"

namespace transom {

// The image has pixels, and outlives this. `value` holds the bits of a constant border's element.
class BorderedImage {
 public:
  BorderedImage(const Image& image, Border border, u32 value)
      : image_(image), border_(border), value_(value) {}

  // Copies `count` pixels of a row, from `column` on, to dense memory. Any may lie outside.
  void read(Index image, Index row, Index column, Index count, Byte* dense) const;

 private:
  void copy(const Byte* first, Index count, Byte* dense) const;
  void fill(Index count, Byte* dense) const;

  const Image& image_;
  Border border_;
  u32 value_;
};

}  // namespace transom
