// What the 8-bit products on NVIDIA's tensor cores share: the pipeline that copies their operands
// into local memory, and the way out for their sums.
//
// The host defines the tile (TILE_ROWS x TILE_COLUMNS, CHUNKS of 16 bytes deep), the grid of warps
// over it (WARPS_DOWN x WARPS_ACROSS), the STAGES of the pipeline, and A_SIGNED.

#include "product.cl"

// A warp's sums lie in blocks of 16x8. The warps of a column take turns with the rows of blocks.
#define WARP_COLUMNS (TILE_COLUMNS / WARPS_ACROSS)
#define BLOCK_PITCH (16 * WARPS_DOWN)
#define BLOCKS_DOWN (TILE_ROWS / BLOCK_PITCH)
#define BLOCKS_ACROSS (WARP_COLUMNS / 8)
#define ROWS_PER_PASS (GROUP_SIZE / CHUNKS)
#define A_PASSES (TILE_ROWS / ROWS_PER_PASS)
#define B_PASSES (TILE_COLUMNS / ROWS_PER_PASS)
#define ROW_BYTES (16 * CHUNKS)
#define STAGE_BYTES ((TILE_ROWS + TILE_COLUMNS) * ROW_BYTES)
#define SLAB_PITCH (WARP_COLUMNS + 8)  // padded against bank conflicts

#if A_SIGNED
#define TYPES ".s32.s8.s8"
#else
#define TYPES ".s32.u8.s8"
#endif

INLINE uint warp_top(void) { return lane_index() / 32 % WARPS_DOWN * 16; }
INLINE uint warp_left(void) { return lane_index() / 32 / WARPS_DOWN * WARP_COLUMNS; }

// A chunk's byte offset in a stage. The XOR spreads the same chunk of eight rows over all banks.
INLINE uint swizzled(uint row, uint chunk) {
  return row * ROW_BYTES + 16 * (chunk ^ (row * CHUNKS / 8 % CHUNKS));
}

// Starts a copy of one chunk into local memory, or stores `otherwise` there.
INLINE void copy_chunk(uint to, global const uint *from, bool wanted, uint otherwise) {
  __asm__ volatile(
      "{ .reg .pred p; setp.ne.u32 p, %2, 0;\n"
      "@p cp.async.cg.shared.global.L2::128B [%0], [%1], 16;\n"
      "@!p st.shared.v4.u32 [%0], {%3, %3, %3, %3}; }" ::"r"(to),
      "l"((ulong)from), "r"((uint)wanted), "r"(otherwise)
      : "memory");
}

INLINE void copy_word(uint to, global const uint *from, bool wanted, uint otherwise) {
  __asm__ volatile(
      "{ .reg .pred p; setp.ne.u32 p, %2, 0;\n"
      "@p cp.async.ca.shared.global [%0], [%1], 4;\n"
      "@!p st.shared.u32 [%0], %3; }" ::"r"(to),
      "l"((ulong)from), "r"((uint)wanted), "r"(otherwise)
      : "memory");
}

// One chunk of several rows of each operand: what a work-item copies into every stage.
typedef struct {
  Point a_rows[A_PASSES];
  uint b_rows[B_PASSES];
  uint to;
  uint k;
} Loader;

INLINE void load_stage(const Product *args, global const uint *a, global const uint *b,
                       Loader *loader, uint stage) {
  const Patches *patches = &args->patches;
  const uint to = stage + loader->to, k = loader->k, pass_bytes = ROWS_PER_PASS * ROW_BYTES;
  if (patches->whole_chunks) {
    const Point offset = patch_offset(patches, k);
    UNROLL for (uint pass = 0; pass < A_PASSES; ++pass) {
      const Point corner = loader->a_rows[pass];
      copy_chunk(to + pass * pass_bytes, a + (corner.word + offset.word),
                 in_image(patches, corner, offset, k), patches->padding);
    }
  } else {
    _Pragma("unroll 1") for (uint word = 0; word < 4; ++word) {
      const Point offset = patch_offset(patches, k + word);
      UNROLL for (uint pass = 0; pass < A_PASSES; ++pass) {
        const Point corner = loader->a_rows[pass];
        copy_word(to + pass * pass_bytes + 4 * word, a + (corner.word + offset.word),
                  in_image(patches, corner, offset, k + word), patches->padding);
      }
    }
  }
  UNROLL for (uint pass = 0; pass < B_PASSES; ++pass) {
    copy_chunk(to + (A_PASSES + pass) * pass_bytes, b + (loader->b_rows[pass] + k),
               in_b(args, loader->b_rows[pass], k), 0);
  }
  loader->k += 4 * CHUNKS;
}

INLINE void commit_stage(void) { __asm__ volatile("cp.async.commit_group;" ::: "memory"); }

// Starts to fill the first `count` stages, of the `depth` that the product has in all.
INLINE void start_loading(const Product *args, global const uint *a, global const uint *b,
                          Tile tile, Loader *loader, uint base, uint count, uint depth) {
  const uint row = lane_index() / CHUNKS, chunk = lane_index() % CHUNKS;
  UNROLL for (uint pass = 0; pass < A_PASSES; ++pass) {
    loader->a_rows[pass] = a_row(args, tile, row + pass * ROWS_PER_PASS);
  }
  UNROLL for (uint pass = 0; pass < B_PASSES; ++pass) {
    loader->b_rows[pass] = b_row(args, tile, row + pass * ROWS_PER_PASS);
  }
  loader->to = swizzled(row, chunk);
  loader->k = 4 * chunk;
  _Pragma("unroll 1") for (uint stage = 0; stage < count; ++stage) {
    if (stage < depth) load_stage(args, a, b, loader, base + stage * STAGE_BYTES);
    commit_stage();
  }
}

INLINE uint stages_in_all(const Product *args) {
  return (args->patches.words + 4 * CHUNKS - 1) / (4 * CHUNKS);
}

INLINE uint next_stage(uint stage, uint base) {
  return stage == base + (STAGES - 1) * STAGE_BYTES ? base : stage + STAGE_BYTES;
}

// Sums pass through local memory, 16 rows at a time, so that each lane finishes four neighbours.
INLINE void store_sums(const Product *args, Tile tile, int sums[BLOCKS_DOWN][BLOCKS_ACROSS][4],
                       local int4 *stages, global uchar *out, global const int *bias,
                       global const int *factors, global const int *row_sums,
                       global const int *column_sums) {
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint warp = lane_index() / 32, lane = lane_index() % 32;
  local int *slab = (local int *)stages + warp * 16 * SLAB_PITCH;
  const uint first_column = lane % (WARP_COLUMNS / 4) * 4, first_row = lane / (WARP_COLUMNS / 4);
  const uint column = tile.left + warp_left() + first_column,
             inside = min(column, args->columns - 1);
  const uint length = min(4u, args->columns - inside);
  const Columns columns = load_columns(&args->finish, bias, factors, tile.batch.w + inside, length);
  const int4 correction = column_correction(args, tile, column_sums, inside, length);
  UNROLL for (uint i = 0; i < BLOCKS_DOWN; ++i) {
    UNROLL for (uint j = 0; j < BLOCKS_ACROSS; ++j) {
      local int *pair = slab + lane / 4 * SLAB_PITCH + 8 * j + lane % 4 * 2;
      *(local int2 *)pair = (int2)(sums[i][j][0], sums[i][j][1]);
      *(local int2 *)(pair + 8 * SLAB_PITCH) = (int2)(sums[i][j][2], sums[i][j][3]);
    }
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
    _Pragma("unroll 2") for (uint down = 0; down < 16; down += 128 / WARP_COLUMNS) {
      const uint row = tile.top + warp_top() + BLOCK_PITCH * i + down + first_row;
      if (row >= args->rows || column >= args->columns) continue;
      const int4 raw = *(local int4 *)(slab + (down + first_row) * SLAB_PITCH + first_column);
      const uint cell = out_cell(args, tile, row);
      const int4 exact = corrected(args, raw, correction, row_sums, cell);
      store_integers(&args->finish, &columns, exact, out, out_element(args, cell, column), length);
    }
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
  }
}
