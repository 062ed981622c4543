// What the matrix product kernels share: how they find their operands and finish their sums.
//
// Operands are measured in words, each one float of either size or four bytes, and in chunks of
// four words. A row of a is the patch of an NHWC image under a filter, gathered as it is loaded; a
// plain matrix is an image one pixel high under a 1x1 filter. Of bytes, a row of b is one output
// column, padded with zeros to whole chunks.

#include "finish.cl"

typedef struct {
  uint height;
  uint width;
  uint pixel_words;
  Divisor out_height;
  Divisor out_width;
  Divisor filter_width;
  Divisor tap_words;
  uint stride[2];
  uint dilation[2];
  uint origin[2];     // the padding above and to the left
  uint words;         // in a patch
  uint whole_chunks;  // every chunk is aligned and lies within one pixel
  uint padding;       // the word that stands for real zero
} Patches;

// Coordinates wrap, so one unsigned comparison finds both borders.
typedef struct {
  uint y;
  uint x;
  uint word;
} Point;

INLINE Point patch_corner(const Patches *patches, uint row) {
  const uint x = split(&row, patches->out_width) * patches->stride[1] - patches->origin[1];
  const uint y = split(&row, patches->out_height) * patches->stride[0] - patches->origin[0];
  return (Point){y, x, ((row * patches->height + y) * patches->width + x) * patches->pixel_words};
}

// Where a word of a tap lies in any patch, from its corner.
INLINE Point tap_offset(const Patches *patches, uint tap, uint word) {
  const uint x = split(&tap, patches->filter_width) * patches->dilation[1];
  const uint y = tap * patches->dilation[0];
  return (Point){y, x, (y * patches->width + x) * patches->pixel_words + word};
}

INLINE Point patch_offset(const Patches *patches, uint k) {
  const uint word = split(&k, patches->tap_words);
  return tap_offset(patches, k, word);
}

INLINE bool in_image(const Patches *patches, Point corner, Point offset, uint k) {
  return (k < patches->words) & (corner.y + offset.y < patches->height) &
         (corner.x + offset.x < patches->width);
}

// How a sum of floats is cut up. A group takes a part: all the slabs of its tile, or just one.
typedef struct {
  Divisor terms;  // in every slab but the last
  uint last;
  Divisor last_channels;
  Divisor parts;
  uint part_terms;
  uint part_size;  // output elements from one part's sums to the next's
} Slabs;

typedef struct {
  uint groups;
  uint rows;
  uint columns;
  Divisor row_tiles;
  Divisor column_tiles;
  uint out_cells;  // runs of `columns` from one output row to the next
  uint out_offset;
  uint b_offset;
  uint b_words;
  uint a_flip;  // XORed into the words of a, to make unsigned bytes signed
  int a_zero_point;
  int b_zero_point;
  int b_zero_sum;  // what `column_sums` would hold for a column of real zeros
  Slabs slabs;
  Patches patches;
  Finish finish;
  Walk batch;  // a's first word, b's first row, out's first cell, the first column's number
} Product;

#define PRODUCT_PARAMETERS                                                                  \
  global uchar *out, global const uint *a, global const uint *b, global const int *bias,    \
      global const int *factors, global const int *row_sums, global const int *column_sums, \
      const Product args

// The block of the output that a group computes.
typedef struct {
  uint top;
  uint left;
  uint4 batch;
} Tile;

INLINE Tile find_tile(const Product *args, uint index, uint height, uint width) {
  const uint left = split(&index, args->column_tiles) * width;
  const uint top = split(&index, args->row_tiles) * height;
  return (Tile){top, left, locate(&args->batch, index)};
}

// Rows past an edge are not read: those of a lie outside the image, and those of b are NO_ROW.
#define NO_ROW UINT_MAX

INLINE Point a_row(const Product *args, Tile tile, uint row) {
  Point corner = patch_corner(&args->patches, tile.top + row);
  corner.word += tile.batch.x;
  if (tile.top + row >= args->rows) corner.y = 1u << 31;
  return corner;
}

INLINE uint b_row(const Product *args, Tile tile, uint row) {
  if (tile.left + row >= args->columns) return NO_ROW;
  return args->b_offset + (tile.batch.y + tile.left + row) * args->b_words;
}

INLINE bool in_b(const Product *args, uint row, uint k) {
  return (row != NO_ROW) & (k < args->b_words);
}

INLINE uint out_cell(const Product *args, Tile tile, uint row) {
  return tile.batch.z + row * args->out_cells;
}

// The zero points stay out of the inner loop:
// sum (a - za)(b - zb) = sum ab - zb sum a - za sum (b - zb).
INLINE int4 column_correction(const Product *args, Tile tile, global const int *column_sums,
                              uint column, uint length) {
  if (args->a_zero_point == 0) return 0;
  const uint4 sums = GATHER(uint, column_sums, run_offsets(tile.batch.y + column, 1, length));
  return as_int4((sums - (uint)args->b_zero_sum) * (uint)args->a_zero_point);
}

INLINE int4 corrected(const Product *args, int4 sums, int4 correction, global const int *row_sums,
                      uint cell) {
  if (args->b_zero_point != 0) {
    correction = wrapping_add(correction, (int4)as_int(row_sums[cell] * (uint)args->b_zero_point));
  }
  return wrapping_subtract(sums, correction);
}

INLINE uint out_element(const Product *args, uint cell, uint column) {
  return args->out_offset + cell * args->columns + column;
}
