// The product with weights of 4 or 8 bits, which become floats as they are fetched.

#include "fetching.cl"

typedef struct {
  uint groups;
  Divisor groups_per_tile;
  uint slab_bits;
  uint rows;
  uint columns;
  uint depth;
  uint bits;
  Divisor block_values;
  uint blocks;
  uint size;  // of a, the bias and the output
  uint scale_size;
  uint has_zero_points;
  uint has_bias;
  uint steps[2];    // along the last axis of a and the output
  uint offsets[4];  // of the dense b, in words, and of the scales, zero points and bias
  Walk walk;        // over the rows
} Blockwise;

typedef struct {
  const Blockwise *args;
  uint top;
  global uchar *out;
  global const uint *b;
  global const uchar *a, *scales, *zero_points, *bias;
} Product;

INLINE uint left_start(const Product *p, uint row) {
  return locate(&p->args->walk, p->top + row).x;
}

INLINE float8 left_terms(const Product *p, uint start, uint k) {
  return read_terms(p->a, p->args->size, start, p->args->steps[0], k, p->args->depth);
}

INLINE float8 right_terms(const Product *p, uint column, uint k) {
  const Blockwise *args = p->args;
  if (k >= args->depth) return 0;
  const uint row = column * args->blocks, block = row + QUOTIENT(uint, k, args->block_values);
  const uint eighth = row * (args->block_values.value / 8) + k / 8;
  global const uint *words = p->b + args->offsets[0] + eighth * (args->bits / 4);
  const uint8 places = (uint8)(0, 1, 2, 3, 4, 5, 6, 7);
  const uint8 stored = args->bits == 4 ? (uint8)words[0] >> 4 * places & 15
                                       : convert_uint8(as_uchar8((uint2)(words[0], words[1])));
  const uint zero =
      args->has_zero_points ? p->zero_points[args->offsets[2] + block] : 1 << (args->bits - 1);
  // Adding to 2^23 is faster than a GPU's conversion, and the difference is exact.
  const uint raised = as_uint(0x1p23f);
  const float8 weights = (as_float8(stored | raised) - as_float(zero | raised)) *
                         read_float(p->scales, args->scale_size, args->offsets[1] + block);
  return select((float8)0, weights, places < (uint8)(args->depth - k));
}

INLINE void finish(const Product *p, uint row, uint column, float total) {
  const Blockwise *args = p->args;
  if (args->has_bias) total += read_float(p->bias, args->size, args->offsets[3] + column);
  write_float(p->out, args->size, locate(&args->walk, p->top + row).y + column * args->steps[1],
              total);
}

#include "fetched_product.cl"

KERNEL blockwise(global uchar *out, global const uchar *a, global const uint *b,
                 global const uchar *scales, global const uchar *zero_points,
                 global const uchar *bias, const Blockwise args) {
  local float shared[SHARED_FLOATS] __attribute__((aligned(16)));
  uint tile = group_index();
  if (tile >= args.groups) return;
  const uint part = split(&tile, args.groups_per_tile);
  const Product product = {&args, tile * ROWS, out, b, a, scales, zero_points, bias};
  const uint rows = min((uint)ROWS, args.rows - product.top);
  multiply(&product, (Block){rows, args.columns, args.depth, part, args.slab_bits}, shared);
  leave_together();
}
