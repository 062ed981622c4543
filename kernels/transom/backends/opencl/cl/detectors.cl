// Dense NHWC images whose results each depend on the pixels around one place.

#include "borders.cl"

// Result i reads from `i - before` on, and is 0 outside [first, stop).
typedef struct {
  uint length;  // of the input
  uint outputs;
  Divisor items;
  int before;
  uint first;
  uint stop;
} Side;

typedef struct {
  uint count;  // of work-items
  Divisor channels;
  Side rows;
  Side columns;
  uint size;
  Border border;
  uint out_offset;
  uint offsets[2];
} Surroundings;

typedef struct {
  uint image;
  uint channel;
  uint row;
  int top;
  int left;
  uint out;
  bool is_inner;
} Place;

// The first of the `rows` results that this work-item takes down a column.
INLINE Place find_place(const Surroundings *all, uint rows) {
  Place at;
  at.image = item_index();
  at.channel = split(&at.image, all->channels);
  const uint column = split(&at.image, all->columns.items);
  at.row = rows * split(&at.image, all->rows.items);
  at.top = (int)at.row - all->rows.before;
  at.left = (int)column - all->columns.before;
  const uint number = (at.image * all->rows.outputs + at.row) * all->columns.outputs + column;
  at.out = all->out_offset + number * all->channels.value + at.channel;
  at.is_inner = at.row >= all->rows.first && at.row < all->rows.stop &&
                column >= all->columns.first && column < all->columns.stop;
  return at;
}

// Where a cell of the neighbourhood lies in an input, less that input's offset.
INLINE uint cell_at(const Surroundings *all, Place at, int down, int across) {
  const uint y = border_source(all->border, at.top + down, all->rows.length);
  const uint x = border_source(all->border, at.left + across, all->columns.length);
  return ((at.image * all->rows.length + y) * all->columns.length + x) * all->channels.value +
         at.channel;
}

INLINE bool is_blank(const Surroundings *all, Place at, int down, int across) {
  return is_constant(all->border, at.top + down, at.left + across, all->rows.length,
                     all->columns.length);
}

// Of a pair of inputs that hold s16, or else s32.
INLINE int2 gradient_at(const Surroundings *all, Place at, int down, int across,
                        global const short *gx, global const short *gy, uint size) {
  if (is_blank(all, at, down, across)) return 0;
  const uint2 i = cell_at(all, at, down, across) + (uint2)(all->offsets[0], all->offsets[1]);
  if (size == 2) return (int2)(gx[i.x], gy[i.y]);
  return (int2)(((global const int *)gx)[i.x], ((global const int *)gy)[i.y]);
}
