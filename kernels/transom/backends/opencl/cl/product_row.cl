// The float product of one row, whose time goes into reading b. A work-item runs one slab's fma
// chain for a quad of columns, and its group adds the slabs in rising order.

#include "float_operands.cl"

#define AT_ONCE 16  // loads in flight

KERNEL product_row(global uchar *out, global const uchar *a, global const uchar *b,
                   global const int *bias, const Product args) {
  local float4 sums[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const uint across = GROUP_SIZE / args.slabs.parts.value, terms = args.patches.words;
  const Tile tile = find_tile(&args, group_index(), 1, 4 * across);
  const uint slab = lane_index() / across, left = tile.left + 4 * (lane_index() % across);
  const uint b_quad = (args.b_offset + tile.batch.y * args.b_words + left) / 4;
  const uint stop = left < args.columns ? min((slab + 1) * SLAB, terms) : 0;

  float4 sum = 0;
  for (uint first = slab * SLAB; first < stop; first += AT_ONCE) {
    float values[AT_ONCE];
    uint4 weights[AT_ONCE];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint term = min(first + i, stop - 1);
      values[i] = load_a(a, tile.batch.x + term);
      weights[i] = load_b(&args, b, b_quad, term);
    }
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      if (first + i < stop) sum = fma((float4)values[i], widened(weights[i], B_SIZE == 2), sum);
    }
  }
  sums[lane_index()] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);

  if (slab == 0 && left < args.columns) {
    float4 total = 0;
    for (uint i = 0; i < args.slabs.parts.value; ++i) total += sums[lane_index() + i * across];
    const uint length = min(4u, args.columns - left);
    const Columns columns = load_columns(&args.finish, bias, 0, tile.batch.w + left, length);
    write_run(out, (Type){args.finish.out.size, FLOAT}, out_element(&args, tile.batch.z, left), 1,
              length, finish_floats(&args.finish, &columns, total));
  }
  leave_together();
}
