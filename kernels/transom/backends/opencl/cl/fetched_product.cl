// A float product in the order of gemm, whose terms the including file fetches or computes. Before
// the include it defines a struct `Product` and these, where terms past the depth are 0:
//
//   uint left_start(product, row)
//   float8 left_terms(product, start, k), right_terms(product, column, k)
//   void finish(product, row, column, total)
//
// A group of 64 work-items takes up to ROWS rows, which is 32 or 1.

#include "fetching.cl"

#if ROWS > 1

#define COLUMNS 64
#define STEP 16
#define SHARED_FLOATS (STEP * (ROWS + COLUMNS))

INLINE void put_terms(local float *to, uint pitch, float8 terms) {
  float each[8];
  vstore8(terms, 0, each);
  UNROLL for (uint i = 0; i < 8; ++i) to[i * pitch] = each[i];
}

// Each work-item sums 8 rows by 4 columns, and fetches the next terms while it does.
INLINE void multiply(const Product *product, Block block, local float *shared) {
  local float *left = shared, *right = shared + STEP * ROWS;
  const uint lane = lane_index(), first = block.number * COLUMNS;
  const uint start = left_start(product, min(lane % ROWS, block.rows - 1)), ahead = lane / ROWS * 8;
  const uint column = min(first + lane, block.columns - 1);
  float4 totals[8], sums[8];
  UNROLL for (uint row = 0; row < 8; ++row) totals[row] = sums[row] = 0;

  float8 of_left = left_terms(product, start, ahead);
  float8 of_right[] = {right_terms(product, column, 0), right_terms(product, column, 8)};
  for (uint next = STEP; next < block.depth + STEP; next += STEP) {
    put_terms(left + ahead * ROWS + lane % ROWS, ROWS, of_left);
    put_terms(right + lane, COLUMNS, of_right[0]);
    put_terms(right + 8 * COLUMNS + lane, COLUMNS, of_right[1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    of_left = left_terms(product, start, next + ahead);
    of_right[0] = right_terms(product, column, next);
    of_right[1] = right_terms(product, column, next + 8);
    UNROLL for (uint k = 0; k < STEP; ++k) {
      const float4 terms = ((local float4 *)right)[k * COLUMNS / 4 + lane % 16];
      UNROLL for (uint row = 0; row < 8; ++row) {
        sums[row] = fma((float4)left[k * ROWS + lane / 16 * 8 + row], terms, sums[row]);
      }
    }
    if (next % SLAB == 0 || next >= block.depth) {
      UNROLL for (uint row = 0; row < 8; ++row) totals[row] += sums[row], sums[row] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  // Going through local memory lets neighbouring work-items write neighbouring results.
  UNROLL for (uint row = 0; row < 8; ++row) {
    ((local float4 *)shared)[row % 4 * GROUP_SIZE + lane] = totals[row];
    if (row % 4 < 3) continue;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = 0; at < 16; ++at) {
      const uint own = at % 4 * 8 + row / 4 * 4 + at / 4;
      if (own < block.rows && first + lane < block.columns)
        finish(product, own, first + lane, shared[at * COLUMNS + lane]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

#else

#define SHARED_FLOATS GROUP_SIZE

// Each work-item sums a slab of one column, and the first of a column's adds those up in order.
INLINE void multiply(const Product *product, Block block, local float *shared) {
  const uint lane = lane_index(), slabs = 1 << block.slab_bits, width = GROUP_SIZE / slabs;
  const uint column = block.number * width + lane % width, start = left_start(product, 0);
  float total = 0;
  for (uint round = 0; round < block.depth; round += slabs * SLAB) {
    const uint first = round + lane / width * SLAB;
    const uint end = column < block.columns ? min(first + SLAB, block.depth) : 0;
    float sum = 0;
    for (uint k = first; k < end; k += 8) {
      float a[8], b[8];
      vstore8(left_terms(product, start, k), 0, a);
      vstore8(right_terms(product, column, k), 0, b);
      UNROLL for (uint i = 0; i < 8; ++i) sum = fma(a[i], b[i], sum);
    }
    shared[lane] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint slab = 0; slab < slabs && lane < width; ++slab) total += shared[slab * width + lane];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (lane < width && column < block.columns) finish(product, 0, column, total);
}

#endif
