// Dense NHWC images with a border. A work-item takes a quad: four neighbouring elements of a row,
// whatever their channels. See ops/vision/filters.py.

#include "borders.cl"
#include "quads.cl"

// Along one axis, the item at `place` reads from `place * stride - before` on, and writes `run`
// outputs from `place * run` on.
typedef struct {
  uint length;
  uint outputs;
  uint size;
  uint stride;
  int before;
  uint run;
} Halo;

typedef struct {
  uint count;     // of quads
  Divisor quads;  // in a row
  uint elements;  // in a row, which has so many for each place across
  Divisor places_down;
  Divisor channels;
  Type type;
  Type out_type;
  uint x_offset;
  uint out_offset;
  Border border;
  int border_value;  // as `decode` gives it
  Halo rows;
  Halo columns;
} Neighbourhoods;

// A short quad repeats its last element.
typedef struct {
  uint image;
  uint down;
  uint4 across;
  uint4 channel;
  uint length;
} Quad;

INLINE Quad find_quad(const Neighbourhoods *n, uint number) {
  Quad own;
  const uint first = 4 * split(&number, n->quads);
  own.down = split(&number, n->places_down);
  own.image = number;
  own.length = min(4u, n->elements - first);
  const uint4 elements = run_offsets(first, 1, own.length);
  own.across = QUOTIENT(uint4, elements, n->channels);
  own.channel = elements - own.across * n->channels.value;
  return own;
}

// Cell (i, j) of each element's window.
INLINE int4 read_cell(const Neighbourhoods *n, global const uchar *input, Quad own, uint i,
                      uint j) {
  const uint height = n->rows.length, width = n->columns.length;
  const int y = as_int(own.down * n->rows.stride + i) - n->rows.before;
  const int4 x = as_int4(own.across * n->columns.stride + j) - n->columns.before;
  const uint row = own.image * height + border_source(n->border, y, height);
  uint4 columns = as_uint4(x);
  if (x.s0 < 0 || x.s3 >= (int)width) {
    columns = (uint4)(border_source(n->border, x.s0, width), border_source(n->border, x.s1, width),
                      border_source(n->border, x.s2, width), border_source(n->border, x.s3, width));
  }
  const uint4 at = n->x_offset + (row * width + columns) * n->channels.value + own.channel;
  const int4 cells = decode(gather(input, n->type.size, at), n->type);
  if (n->border != CONSTANT) return cells;
  if ((uint)y >= height) return n->border_value;
  return select(cells, (int4)n->border_value, columns != as_uint4(x));
}

// The results that lie so far into each element's run, if the image has them.
INLINE void write_results(const Neighbourhoods *n, global uchar *out, Quad own, uint i, uint j,
                          int4 results) {
  const uint y = own.down * n->rows.run + i, width = n->columns.outputs;
  if (y >= n->rows.outputs) return;
  const uint4 x = own.across * n->columns.run + j;
  const uint4 at = n->out_offset +
                   ((own.image * n->rows.outputs + y) * width + x) * n->channels.value +
                   own.channel;
  if (n->columns.run == 1) {
    write_run(out, n->out_type, at.s0, 1, own.length, results);
    return;
  }
  if (x.s0 < width) write_one(out, n->out_type, at.s0, results.s0);
  if (x.s1 < width && own.length > 1) write_one(out, n->out_type, at.s1, results.s1);
  if (x.s2 < width && own.length > 2) write_one(out, n->out_type, at.s2, results.s2);
  if (x.s3 < width && own.length > 3) write_one(out, n->out_type, at.s3, results.s3);
}
