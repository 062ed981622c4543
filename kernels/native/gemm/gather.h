// Packing the left operand: each output pixel's patch becomes a row, a block at a time.
#pragma once

#include "gemm/convert.h"

namespace transom::TRANSOM_ISA::gemm {

// Consecutive pixels within one line of an image. `row` counts from the start of the block.
struct Line {
  Index row, image, y, x, pixels;
};

// Calls `body(line)` for the lines that make up a block's rows, in images of `height` by `width`.
template <class Body>
TRANSOM_INLINE void for_each_line(const Block& block, Index height, Index width, const Body& body) {
  const Index lines_before = block.first_row / width;
  Line line = {0, lines_before / height, lines_before % height, block.first_row % width, 0};
  for (; line.row < block.rows; line.row += line.pixels, line.x = 0) {
    line.pixels = min(width - line.x, block.rows - line.row);
    body(line);
    if (++line.y == height) line.y = 0, ++line.image;
  }
}

TRANSOM_INLINE Byte* pixel_at(const Image& image, Index index, Index y, Index x) {
  return image.data + index * image.batch.stride + y * image.height.stride + x * image.width.stride;
}

TRANSOM_INLINE bool contains(const Axis& axis, Index index) {
  return index >= 0 && index < axis.size;
}

TRANSOM_INLINE Index count_pixels(const Image& image) {
  return image.batch.size * image.height.size * image.width.size;
}

// Where an output's tap lies in the input. It may be outside.
TRANSOM_INLINE Index tap_position(const Taps& taps, Index output, Index tap) {
  return output * taps.stride + tap * taps.dilation - taps.padding;
}

inline void locate_rows(const Image& out, const Block& block, Byte** rows) {
  for_each_line(block, out.height.size, out.width.size, [&](const Line& line) {
    Byte* pixel = pixel_at(out, line.image, line.y, line.x);
    for (Index at = 0; at < line.pixels; ++at, pixel += out.width.stride) {
      rows[line.row + at] = pixel;
    }
  });
}

// Gathers the `count` elements from `depth` on for a line's pixels. They must be evenly spaced in
// `x`, so that all but the pixels at the image's sides make one rectangular copy.
template <class T>
void gather_run(const Product& product, const Line& line, Index depth, Index count, T* to,
                Index stride) {
  const Image& x = product.x;
  const Encoding encoding = product.b.input_encoding;
  const T zero = zero_of<T>(encoding);
  const Index tap = depth / x.channels.size, channel = depth % x.channels.size;
  const Index y = tap_position(product.vertical, line.y, tap / product.horizontal.count);
  if (!contains(x.height, y)) return fill_runs(to, stride, line.pixels, count, zero);

  const Index left = tap_position(product.horizontal, line.x, tap % product.horizontal.count);
  const auto column_of = [&](Index pixel) { return left + pixel * product.horizontal.stride; };
  const auto copy = [&](Index pixel, Index pixels, Index begin, Index end) {
    const Byte* from = pixel_at(x, line.image, y, column_of(pixel));
    convert_runs({from + (channel + begin) * x.channels.stride,
                  {pixels, product.horizontal.stride * x.width.stride},
                  {end - begin, x.channels.stride}},
                 to + pixel * stride + begin, stride, encoding);
  };
  // Does the pixel's run if padding cuts into it.
  const auto copy_if_clipped = [&](Index pixel) {
    const Index start = column_of(pixel) * x.channels.size + channel;
    const Index begin = max<Index>(-start, 0);
    const Index end = min(count, x.width.size * x.channels.size - start);
    if (end - begin == count) return false;
    fill_runs(to + pixel * stride, stride, 1, count, zero);
    if (begin < end) copy(pixel, 1, begin, end);
    return true;
  };
  Index first = 0, last = line.pixels;
  while (first < last && copy_if_clipped(first)) ++first;
  while (first < last && copy_if_clipped(last - 1)) --last;
  if (first < last) copy(first, last - first, 0, count);
}

// Fills a row per pixel of the block with `depth` elements of its patch, from `first_depth` on,
// and then with real zeros up to `padded_depth`.
template <class T>
void gather(const Product& product, const Block& block, Index first_depth, Index depth,
            Index padded_depth, T* to, Index stride) {
  const Image &x = product.x, &out = product.out;
  const bool taps_adjoin =
      product.horizontal.dilation == 1 && x.width.stride == x.channels.size * x.channels.stride;
  const Index run = x.channels.size * (taps_adjoin ? product.horizontal.count : 1);
  for_each_line(block, out.height.size, out.width.size, [&](const Line& line) {
    for (Index at = 0, count; at < depth; at += count) {
      count = min(run - (first_depth + at) % run, depth - at);
      gather_run(product, line, first_depth + at, count, to + line.row * stride + at, stride);
    }
  });
  const T zero = zero_of<T>(product.b.input_encoding);
  fill_runs(to + depth, stride, block.rows, padded_depth - depth, zero);
}

}  // namespace transom::TRANSOM_ISA::gemm
