// The 8-bit matrix product for any device: 4x4 outputs to a work-item, 64 columns to a group.
// DOT names how two words are multiplied.

#include "product.cl"

#define CHUNKS 4
#define ROWS (GROUP_SIZE / CHUNKS)
#define COLUMNS 64
#define QUADS (COLUMNS / 4)
#define B_LOADS (COLUMNS / ROWS)

#define DOT_PORTABLE 1
#define DOT_KHR 2
#define DOT_ARM 3
#define DOT_DP4A 4

#if DOT == DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

INLINE uint multiply_add(uint a, uint b, uint sum) {
#if DOT == DOT_KHR
  return sum + dot_4x8packed_ss_int(a, b);
#elif DOT == DOT_ARM
  return sum + arm_dot(as_char4(a), as_char4(b));
#elif DOT == DOT_DP4A
  __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#else
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return sum + (products.x + products.y + products.z + products.w);
#endif
}

INLINE uint chunk_product(uint4 a, uint4 b, uint sum) {
  sum = multiply_add(a.y, b.y, multiply_add(a.x, b.x, sum));
  return multiply_add(a.w, b.w, multiply_add(a.z, b.z, sum));
}

INLINE uint load_word(const Patches *patches, global const uint *a, Point corner, uint k) {
  const Point offset = patch_offset(patches, k);
  return in_image(patches, corner, offset, k) ? a[corner.word + offset.word] : patches->padding;
}

INLINE uint4 load_a(const Patches *patches, global const uint *a, Point corner, uint k) {
  if (!patches->whole_chunks) {
    return (uint4)(load_word(patches, a, corner, k), load_word(patches, a, corner, k + 1),
                   load_word(patches, a, corner, k + 2), load_word(patches, a, corner, k + 3));
  }
  const Point offset = patch_offset(patches, k);
  if (!in_image(patches, corner, offset, k)) return (uint4)patches->padding;
  return ELEMENTS(const uint4, a)[(corner.word + offset.word) / 4];
}

// A chunk of every ROWS-th row of the tile's b, from `first` on.
INLINE void load_b(const Product *args, global const uint *b, Tile tile, uint first, uint k,
                   uint4 *chunks) {
  UNROLL for (uint i = 0; i < B_LOADS; ++i) {
    const uint row = b_row(args, tile, first + i * ROWS);
    chunks[i] = in_b(args, row, k) ? ELEMENTS(const uint4, b)[(row + k) / 4] : (uint4)0;
  }
}

KERNEL product_tiles(PRODUCT_PARAMETERS) {
  // Row r lies at [r % 4][r / 4], so that neighbouring work-items read neighbouring chunks.
  local uint4 a_tile[CHUNKS][4][ROWS / 4], b_tile[CHUNKS][4][QUADS];
  if (group_index() >= args.groups) return;
  const Tile tile = find_tile(&args, group_index(), ROWS, COLUMNS);
  const uint loaded = lane_index() / CHUNKS, chunk = lane_index() % CHUNKS;
  const uint down = lane_index() / QUADS, across = lane_index() % QUADS;
  const uint top = tile.top + 4 * down, left = tile.left + 4 * across;
  const bool active = top < args.rows && left < args.columns;
  const Point corner = a_row(&args, tile, loaded);

  uint4 sums[4] = {(uint4)0, (uint4)0, (uint4)0, (uint4)0};
  uint4 next_a = load_a(&args.patches, a, corner, 4 * chunk);
  uint4 next_b[B_LOADS];
  load_b(&args, b, tile, loaded, 4 * chunk, next_b);
  for (uint k = 4 * CHUNKS; k < args.patches.words + 4 * CHUNKS; k += 4 * CHUNKS) {
    a_tile[chunk][loaded % 4][loaded / 4] = next_a ^ args.a_flip;
    UNROLL for (uint i = 0; i < B_LOADS; ++i) {
      b_tile[chunk][loaded % 4][(loaded + i * ROWS) / 4] = next_b[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    next_a = load_a(&args.patches, a, corner, k + 4 * chunk);
    load_b(&args, b, tile, loaded, k + 4 * chunk, next_b);
    if (active) {
      UNROLL for (uint c = 0; c < CHUNKS; ++c) {
        UNROLL for (uint i = 0; i < 4; ++i) {
          const uint4 row = a_tile[c][i][down];
          sums[i] = (uint4)(chunk_product(row, b_tile[c][0][across], sums[i].x),
                            chunk_product(row, b_tile[c][1][across], sums[i].y),
                            chunk_product(row, b_tile[c][2][across], sums[i].z),
                            chunk_product(row, b_tile[c][3][across], sums[i].w));
        }
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (active) {
    const uint length = min(4u, args.columns - left);
    const Columns columns = load_columns(&args.finish, bias, factors, tile.batch.w + left, length);
    const int4 correction = column_correction(&args, tile, column_sums, left, length);
    UNROLL for (uint i = 0; i < 4; ++i) {
      if (top + i >= args.rows) break;
      const uint cell = out_cell(&args, tile, top + i);
      const int4 exact = corrected(&args, as_int4(sums[i]), correction, row_sums, cell);
      store_integers(&args.finish, &columns, exact, out, out_element(&args, cell, left), length);
    }
  }
  leave_together();
}
