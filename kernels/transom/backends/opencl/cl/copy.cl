// Moving data between strided layouts. Each stored unit is the source's XOR a pattern; a fill is
// the pattern alone.

#include "quads.cl"

#define UNITS_PER_ITEM 4

typedef struct {
  uint groups;
  uint count;
  uint unit;  // bytes: 1, 2, 4, 8 or 16
  uint reads;
  uint pattern[4];
  Walk walk;  // target, source
} Copy;

// All loads start before the first store, and neighbouring work-items touch neighbouring units.
#define MOVE(T, pattern)                                                 \
  {                                                                      \
    T units[UNITS_PER_ITEM];                                             \
    UNROLL for (uint i = 0; i < UNITS_PER_ITEM; ++i) {                   \
      units[i] = args.reads ? ELEMENTS(const T, source)[at[i].y] : (T)0; \
    }                                                                    \
    UNROLL for (uint i = 0; i < UNITS_PER_ITEM; ++i) {                   \
      if (first + i * GROUP_SIZE >= args.count) return;                  \
      ELEMENTS(T, target)[at[i].x] = units[i] ^ (pattern);               \
    }                                                                    \
    return;                                                              \
  }

KERNEL copy(global uchar *target, global const uchar *source, const Copy args) {
  if (group_index() >= args.groups) return;
  const uint4 pattern = FOUR(args.pattern);
  if (args.unit == 16) {  // enough for one work-item
    if (item_index() >= args.count) return;
    const uint4 at = locate(&args.walk, item_index());
    ELEMENTS(uint4, target)[at.x] = (args.reads ? load_aligned(source, 4, at.y) : 0) ^ pattern;
    return;
  }
  const uint first = group_index() * GROUP_SIZE * UNITS_PER_ITEM + lane_index();
  if (first >= args.count) return;
  uint2 at[UNITS_PER_ITEM];
  UNROLL for (uint i = 0; i < UNITS_PER_ITEM; ++i) {
    at[i] = locate(&args.walk, min(first + i * GROUP_SIZE, args.count - 1)).xy;
  }
  switch (args.unit) {
    case 8: MOVE(uint2, pattern.xy)
    case 4: MOVE(uint, pattern.x)
    case 2: MOVE(ushort, (ushort)pattern.x)
    default: MOVE(uchar, (uchar)pattern.x)
  }
}

typedef struct {
  uint groups;
  uint pattern;
  Runs quads;  // target, source; each row has room for a quad that starts before it
} CopyWords;

// Rows of words that start anywhere. A work-item fills an aligned quad of the target, or as much of
// it as the row covers.
KERNEL copy_words(global uchar *target, global const uchar *source, const CopyWords args) {
  uint row = item_index();
  if (row >= args.quads.count) return;
  const uint number = split(&row, args.quads.per_row);
  const uint4 at = locate(&args.quads.rows, row);
  const uint lead = at.x % 4, start = max(4 * number, lead) - lead;
  const uint end = min(4 * number + 4 - lead, args.quads.row_length);
  if (start >= end) return;
  const uint4 words = load_run(source, 4, at.y + start, 1, end - start) ^ args.pattern;
  write_run(target, (Type){4, UNSIGNED}, at.x + start, 1, end - start, as_int4(words));
}

#define SIDE 64
#define ROWS_AT_ONCE (GROUP_SIZE / SIDE)

// The target is contiguous across a tile's columns, and the source down its rows.
typedef struct {
  uint groups;
  uint unit;  // bytes: 1, 2 or 4
  uint pattern;
  uint rows;
  uint columns;
  uint target_pitch;
  uint source_pitch;
  Divisor row_tiles;
  Divisor column_tiles;
  Walk planes;  // target, source
} Transpose;

KERNEL transpose(global uchar *target, global const uchar *source, const Transpose args) {
  local uint tile[SIDE][SIDE + 1];  // the spare column spreads a column over the memory banks
  uint plane = group_index();
  if (plane >= args.groups) return;
  const uint left = split(&plane, args.column_tiles) * SIDE;
  const uint top = split(&plane, args.row_tiles) * SIDE;
  const uint4 at = locate(&args.planes, plane);
  const uint along = lane_index() % SIDE, across = lane_index() / SIDE;

  const uint from = at.y + min(top + along, args.rows - 1);
  UNROLL for (uint i = 0; i < SIDE; i += ROWS_AT_ONCE) {
    const uint column = min(left + across + i, args.columns - 1);
    tile[along][across + i] = load_bits(source, args.unit, from + column * args.source_pitch);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLL for (uint i = 0; i < SIDE; i += ROWS_AT_ONCE) {
    const uint row = top + across + i, column = left + along;
    if (row < args.rows && column < args.columns) {
      const uint bits = tile[across + i][along] ^ args.pattern;
      store_bits(target, args.unit, at.x + row * args.target_pitch + column, bits);
    }
  }
  leave_together();
}
