#include "drivers/bordered_image.h"

#include <cstring>

namespace transom {
namespace {

// Makes `bytes` of copies of the first `period`.
void repeat(Byte* place, Index period, Index bytes) {
  if (period == 1) return void(std::memset(place, *place, bytes));
  for (Index done = period; done < bytes; done *= 2)
    std::memcpy(place + done, place, std::min(done, bytes - done));
}

}  // namespace

void BorderedImage::read(Index image, Index row, Index column, Index count, Byte* dense) const {
  const Index width = image_.width(), bytes = image_.pixel_bytes();
  const Index source_row = border_source(border_, row, image_.height());
  if (border_ == Border::kConstant && source_row != row) return fill(count, dense);

  const Byte* const pixels = image_.at(image, source_row, 0);
  const auto pixel = [&](Index cell) {
    return pixels + border_source(border_, cell, width) * image_.pixel_pitch();
  };
  const auto outside = [&](Index begin, Index end) {
    Byte* place = dense + (begin - column) * bytes;
    if (begin == end) return;
    if (border_ == Border::kConstant) return fill(end - begin, place);
    if (border_ == Border::kReplicate) {
      copy(pixel(begin), 1, place);
      return repeat(place, bytes, (end - begin) * bytes);
    }
    for (Index cell = begin; cell < end; ++cell, place += bytes) copy(pixel(cell), 1, place);
  };
  const Index end = column + count;
  const Index first = std::clamp<Index>(0, column, end), stop = std::clamp(width, column, end);
  outside(column, first);
  if (first < stop) copy(pixel(first), stop - first, dense + (first - column) * bytes);
  outside(stop, end);
}

inline void BorderedImage::copy(const Byte* first, Index count, Byte* dense) const {
  if (!image_.has_dense_rows()) return image_.read(first, count, dense);
  // A mirrored border comes pixel by pixel, and the usual sizes are not worth a call.
  switch (const Index bytes = count * image_.pixel_bytes()) {
    case 1:
      return void(*dense = *first);
    case 3:
      return void(std::memcpy(dense, first, 3));
    case 4:
      return void(std::memcpy(dense, first, 4));
    default:
      std::memcpy(dense, first, bytes);
  }
}

void BorderedImage::fill(Index count, Byte* dense) const {
  const Index bytes = count * image_.pixel_bytes();
  if (bytes == 0) return;
  std::memcpy(dense, &value_, image_.itemsize());
  repeat(dense, image_.itemsize(), bytes);
}

}  // namespace transom
