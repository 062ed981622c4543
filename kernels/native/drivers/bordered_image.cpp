#include "drivers/bordered_image.h"

#include <cstring>

namespace transom {

void BorderedImage::read(Index image, Index row, Index column, Index count, Byte* dense) const {
  const Index width = image_.width(), bytes = image_.pixel_bytes();
  const Index source_row = border_source(border_, row, image_.height());
  if (border_ == Border::kConstant && source_row != row) return fill(count, dense, bytes);

  const Line line{image_.at(image, source_row, 0), image_.pixel_pitch(), width};
  const Index end = column + count;
  const Index first = std::clamp<Index>(0, column, end), stop = std::clamp(width, column, end);
  walk(line, column, first, dense, bytes);
  if (first < stop) {
    const Byte* const from = line.first + first * line.pitch;
    Byte* const to = dense + (first - column) * bytes;
    if (image_.has_dense_rows()) {
      std::memcpy(to, from, (stop - first) * bytes);
    } else {
      image_.read(from, stop - first, to);
    }
  }
  walk(line, stop, end, dense + (stop - column) * bytes, bytes);
}

void BorderedImage::read_column(Index image, Index row, Index column, Index count, Byte* to,
                                Index step) const {
  const Index source = border_source(border_, column, image_.width());
  if (border_ == Border::kConstant && source != column) return fill(count, to, step);
  walk({image_.at(image, 0, source), image_.pitch(), image_.height()}, row, row + count, to, step);
}

// It goes in runs, whose sources rise, fall or stay.
void BorderedImage::walk(Line line, Index cell, Index end, Byte* to, Index step) const {
  for (Index count; cell < end; cell += count, to += count * step) {
    const Index source = border_source(border_, cell, line.length);
    const Index direction =
        source == cell ? 1 : border_source(border_, cell + 1, line.length) - source;
    count = std::min(end - cell, direction > 0   ? line.length - source
                                 : direction < 0 ? source + 1
                                                 : (cell < 0 ? 0 : end) - cell);
    if (border_ == Border::kConstant && source != cell) {
      fill(count, to, step);
    } else if (image_.has_dense_rows()) {
      copy_pixels(line.first + source * line.pitch, direction * line.pitch, to, step, count,
                  image_.pixel_bytes());
    } else {
      for (Index at = 0; at < count; ++at)
        image_.read(line.first + (source + at * direction) * line.pitch, 1, to + at * step);
    }
  }
}

void BorderedImage::fill(Index count, Byte* to, Index step) const {
  const auto* const value = reinterpret_cast<const Byte*>(&value_);
  const Index itemsize = image_.itemsize(), bytes = image_.pixel_bytes();
  if (step == bytes)
    return copy_pixels(value, 0, to, itemsize, count * image_.channels(), itemsize);
  for (Index at = 0; at < bytes; at += itemsize)
    copy_pixels(value, 0, to + at, step, count, itemsize);
}

void copy_pixels(const Byte* from, Index from_step, Byte* to, Index to_step, Index count,
                 Index bytes) {
  const auto copy = [&](Index size) __attribute__((always_inline)) {
    for (Index at = 0; at < count; ++at)
      std::memcpy(to + at * to_step, from + at * from_step, size);
  };
  if (from_step == 0 && to_step == 1 && count > 16) return void(std::memset(to, *from, count));
  // The usual sizes are not worth a call.
  switch (bytes) {
    case 1:
      return copy(1);
    case 2:
      return copy(2);
    case 3:
      return copy(3);
    case 4:
      return copy(4);
    default:
      return copy(bytes);
  }
}

}  // namespace transom
