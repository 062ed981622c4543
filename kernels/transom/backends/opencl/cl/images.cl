// Dense NHWC images in cells, one for each work-item or team: four channels of one output pixel.

#include "quads.cl"

// How a filter moves along one axis. Coordinates wrap, so one comparison finds both borders.
typedef struct {
  uint length;  // of the input
  Divisor outputs;
  uint size;
  uint stride;
  uint dilation;
  uint before;
  uint after;
} Slide;

typedef struct {
  uint count;  // of cells
  Type type;
  uint x_offset;
  uint x_channels;
  uint out_offset;
  uint out_channels;
  Divisor quads;
  Slide rows;
  Slide columns;
} Images;

typedef struct {
  uint image;
  uint y;
  uint x;
  uint channel;
  uint length;  // channels in this quad
  uint out;
} Cell;

INLINE Cell find_cell(const Images *images, uint number) {
  Cell cell;
  cell.image = number;
  cell.channel = 4 * split(&cell.image, images->quads);
  cell.length = min(4u, images->out_channels - cell.channel);
  cell.out = images->out_offset + cell.image * images->out_channels + cell.channel;
  cell.x = split(&cell.image, images->columns.outputs);
  cell.y = split(&cell.image, images->rows.outputs);
  return cell;
}

INLINE uint pixel(const Images *images, Cell cell, uint y, uint x) {
  const uint number = (cell.image * images->rows.length + y) * images->columns.length + x;
  return images->x_offset + number * images->x_channels;
}

INLINE int4 read_pixel(const Images *images, global const uchar *input, Cell cell, uint y, uint x) {
  return read_run(input, images->type, pixel(images, cell, y, x) + cell.channel, 1, cell.length);
}

INLINE uint tap_index(Slide slide, uint output, uint tap) {
  return output * slide.stride + tap * slide.dilation - slide.before;
}
