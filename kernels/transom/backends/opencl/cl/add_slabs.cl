// The end of a float product whose slabs went to different groups.

#include "finish.cl"

#define AT_ONCE 8  // loads in flight

typedef struct {
  uint groups;
  uint count;  // of quads in the output
  uint size;   // of the output, and so of a slab's sums
  uint slabs;
  uint columns;
  Divisor quads;  // in a row
  uint out_offset;
  Finish finish;
} SlabSums;

KERNEL add_slabs(global uchar *out, global const uchar *sums, global const int *bias,
                 const SlabSums args) {
  uint row = item_index();
  if (row >= args.count) return;
  const uint column = 4 * split(&row, args.quads), length = min(4u, args.columns - column);
  const uint at = row * args.columns + column;
  const Columns columns = load_columns(&args.finish, bias, 0, column, length);
  float4 total = 0;
  for (uint slab = 0; slab < args.slabs; slab += AT_ONCE) {
    uint4 loaded[AT_ONCE];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      loaded[i] = 0;
      if (slab + i < args.slabs)
        loaded[i] = load_run(sums, 4, at + (slab + i) * args.size, 1, length);
    }
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) total += as_float4(loaded[i]);
  }
  const int4 results = finish_floats(&args.finish, &columns, total);
  write_run(out, args.finish.out, args.out_offset + at, 1, length, results);
}
