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
  // The same for a column, from `row` on, to places that lie `step` bytes apart.
  void read_column(Index image, Index row, Index column, Index count, Byte* to, Index step) const;

 private:
  // A row or a column.
  struct Line {
    const Byte* first;
    Index pitch, length;
  };
  void walk(Line line, Index cell, Index end, Byte* to, Index step) const;
  void fill(Index count, Byte* to, Index step) const;

  const Image& image_;
  Border border_;
  u32 value_;
};

// Copies `count` pixels of so many bytes, one by one.
void copy_pixels(const Byte* from, Index from_step, Byte* to, Index to_step, Index count,
                 Index bytes);

}  // namespace transom
