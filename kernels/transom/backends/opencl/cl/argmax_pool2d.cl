// See ops/nn/argmax_pool.py.

#include "regions.cl"

typedef struct {
  uint size;
  uint stride;
  uint before;
} Sliding;

typedef struct {
  uint groups;
  Regions regions;
  Strided indices;
  Sliding rows;
  Sliding columns;
  int first_index;
  int index_pitch;
} ArgmaxPool;

// The start and stop of an output's footprint, within the image.
INLINE int2 span(Sliding axis, uint output, uint length) {
  const int start = as_int(output * axis.stride - axis.before);
  return (int2)(max(start, 0), (int)min((long)start + axis.size, (long)length));
}

KERNEL argmax_pool2d(global uchar *out, global const uchar *x, global uchar *indices,
                     const ArgmaxPool args) {
  const Regions *regions = &args.regions;
  if (item_index() >= regions->count) return;
  const Cell cell = find_cell(regions);
  const int2 rows = span(args.rows, cell.row, regions->height);
  const int2 columns = span(args.columns, cell.column, regions->width);
  float4 best = -INFINITY;
  int4 index = rows.x * args.index_pitch + columns.x;
  for (int row = rows.x; row < rows.y; ++row) {
    for (int column = columns.x; column < columns.y; ++column) {
      const float4 values = pick(regions, x, cell, row, column);
      const int4 stays = (values <= best) | isnan(best);
      best = select(values, best, stays);
      index = select((int4)(row * args.index_pitch + column), index, stays);
    }
  }
  write_cell(out, &regions->out, cell, best);
  write_stored(indices, &args.indices, cell, index + args.first_index);
}
