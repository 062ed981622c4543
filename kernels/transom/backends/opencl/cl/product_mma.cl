// The 8-bit matrix product on NVIDIA's tensor cores, from compute capability 8.0, in inline PTX.

#include "product_stages.cl"

INLINE void load_matrices(uint from, uint *words) {
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(from)
                   : "memory");
}

INLINE void multiply_block(int *sums, const uint *a, const uint *b) {
  __asm__ volatile("mma.sync.aligned.m16n8k32.row.col" TYPES
                   ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

INLINE void await_oldest_stage(void) {
  __asm__ volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
}

// A warp's operands for 32 bytes of depth.
typedef struct {
  uint a[BLOCKS_DOWN][4];
  uint b[BLOCKS_ACROSS / 2][4];
} Fragments;

INLINE void load_fragments(Fragments *fragments, uint stage, uint2 starts, uint step) {
  starts = stage + (starts ^ (32 * step));
  UNROLL for (uint i = 0; i < BLOCKS_DOWN; ++i) {
    load_matrices(starts.x + i * BLOCK_PITCH * ROW_BYTES, fragments->a[i]);
  }
  UNROLL for (uint j = 0; j < BLOCKS_ACROSS / 2; ++j) {
    load_matrices(starts.y + j * 16 * ROW_BYTES, fragments->b[j]);
  }
}

KERNEL product_mma(PRODUCT_PARAMETERS) {
  local int4 stages[STAGES * STAGE_BYTES / 16] __attribute__((aligned(128)));
  if (group_index() >= args.groups) return;
  const Tile tile = find_tile(&args, group_index(), TILE_ROWS, TILE_COLUMNS);
  const uint base = (uint)(size_t)stages, depth = stages_in_all(&args), lane = lane_index() % 32;
  Loader loader;
  start_loading(&args, a, b, tile, &loader, base, STAGES - 1, depth);

  // The row of an 8x8 matrix that this lane points `ldmatrix` at, in a and in b.
  const uint2 starts =
      (uint2)(swizzled(warp_top() + lane % 16, lane / 16),
              swizzled(TILE_ROWS + warp_left() + lane % 8 + lane / 16 * 8, lane / 8 % 2));
  int sums[BLOCKS_DOWN][BLOCKS_ACROSS][4] = {{{0}}};
  Fragments fragments[2];
  uint reading = base, writing = base + (STAGES - 1) * STAGE_BYTES;
  await_oldest_stage();
  load_fragments(&fragments[0], reading, starts, 0);

  // Each step multiplies one set of fragments while the next loads, across stages too.
  _Pragma("unroll 1") for (uint remaining = depth; remaining > 0; --remaining) {
    UNROLL for (uint step = 0; step < CHUNKS / 2; ++step) {
      if (step == CHUNKS / 2 - 1) {
        await_oldest_stage();
        writing = reading;
        reading = next_stage(reading, base);
      }
      load_fragments(&fragments[(step + 1) % 2], reading, starts, (step + 1) % (CHUNKS / 2));
      if (step == 0) {
        if (remaining >= STAGES) load_stage(&args, a, b, &loader, writing);
        commit_stage();
      }
      UNROLL for (uint i = 0; i < BLOCKS_DOWN; ++i) {
        UNROLL for (uint j = 0; j < BLOCKS_ACROSS; ++j) {
          const Fragments *current = &fragments[step % 2];
          multiply_block(sums[i][j], current->a[i], &current->b[j / 2][j % 2 * 2]);
        }
      }
    }
  }
  store_sums(&args, tile, sums, stages, out, bias, factors, row_sums, column_sums);
}
