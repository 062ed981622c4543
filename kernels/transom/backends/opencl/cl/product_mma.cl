// The 8-bit matrix product on NVIDIA's tensor cores, from compute capability 8.0, in inline PTX.
//
// The host defines the tile (TILE_ROWS x TILE_COLUMNS, CHUNKS of 16 bytes deep), the grid of warps
// over it (WARPS_DOWN x WARPS_ACROSS), the STAGES of the copy pipeline, and A_SIGNED.

#include "product.cl"

#define WARP_ROWS (TILE_ROWS / WARPS_DOWN)
#define WARP_COLUMNS (TILE_COLUMNS / WARPS_ACROSS)
#define BLOCKS_DOWN (WARP_ROWS / 16)  // one instruction gives 16x8 sums
#define BLOCKS_ACROSS (WARP_COLUMNS / 8)
#define ROWS_PER_PASS (GROUP_SIZE / CHUNKS)
#define A_PASSES (TILE_ROWS / ROWS_PER_PASS)
#define B_PASSES (TILE_COLUMNS / ROWS_PER_PASS)
#define ROW_BYTES (16 * CHUNKS)
#define STAGE_BYTES ((TILE_ROWS + TILE_COLUMNS) * ROW_BYTES)
#define SLAB_PITCH (WARP_COLUMNS + 8)  // padded against bank conflicts

#if A_SIGNED
#define MMA "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
#else
#define MMA "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"
#endif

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

INLINE void load_matrices(uint from, uint *words) {
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(from)
                   : "memory");
}

INLINE void multiply_block(int *sums, const uint *a, const uint *b) {
  __asm__ volatile(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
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
    load_matrices(starts.x + i * 16 * ROW_BYTES, fragments->a[i]);
  }
  UNROLL for (uint j = 0; j < BLOCKS_ACROSS / 2; ++j) {
    load_matrices(starts.y + j * 16 * ROW_BYTES, fragments->b[j]);
  }
}

KERNEL product_mma(PRODUCT_PARAMETERS) {
  local int4 stages[STAGES * STAGE_BYTES / 16] __attribute__((aligned(128)));
  if (group_index() >= args.groups) return;
  const Tile tile = find_tile(&args, group_index(), TILE_ROWS, TILE_COLUMNS);
  const uint warp = lane_index() / 32, lane = lane_index() % 32;
  const uint warp_top = warp / WARPS_ACROSS * WARP_ROWS;
  const uint warp_left = warp % WARPS_ACROSS * WARP_COLUMNS;
  const uint base = (uint)(size_t)stages;

  Loader loader;
  const uint loaded = lane_index() / CHUNKS, chunk = lane_index() % CHUNKS;
  UNROLL for (uint pass = 0; pass < A_PASSES; ++pass) {
    loader.a_rows[pass] = a_row(&args, tile, loaded + pass * ROWS_PER_PASS);
  }
  UNROLL for (uint pass = 0; pass < B_PASSES; ++pass) {
    loader.b_rows[pass] = b_row(&args, tile, loaded + pass * ROWS_PER_PASS);
  }
  loader.to = swizzled(loaded, chunk);
  loader.k = 4 * chunk;

  const uint depth = (args.patches.words + 4 * CHUNKS - 1) / (4 * CHUNKS);
  _Pragma("unroll 1") for (uint stage = 0; stage < STAGES - 1; ++stage) {
    if (stage < depth) load_stage(&args, a, b, &loader, base + stage * STAGE_BYTES);
    commit_stage();
  }

  // The row of an 8x8 matrix that this lane points `ldmatrix` at, in a and in b.
  const uint2 starts =
      (uint2)(swizzled(warp_top + lane % 16, lane / 16),
              swizzled(TILE_ROWS + warp_left + lane % 8 + lane / 16 * 8, lane / 8 % 2));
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
        reading = reading == base + (STAGES - 1) * STAGE_BYTES ? base : reading + STAGE_BYTES;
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
  barrier(CLK_LOCAL_MEM_FENCE);

  // Sums pass through local memory, 16 rows at a time, so that each lane finishes four neighbours.
  local int *slab = (local int *)stages + warp * 16 * SLAB_PITCH;
  const uint first_column = lane % (WARP_COLUMNS / 4) * 4, first_row = lane / (WARP_COLUMNS / 4);
  const uint column = tile.left + warp_left + first_column, inside = min(column, args.columns - 1);
  const uint length = min(4u, args.columns - inside);
  const Columns columns = load_columns(&args.finish, bias, factors, tile.batch.w + inside, length);
  const int4 correction = column_correction(&args, tile, column_sums, inside, length);
  UNROLL for (uint i = 0; i < BLOCKS_DOWN; ++i) {
    UNROLL for (uint j = 0; j < BLOCKS_ACROSS; ++j) {
      local int *pair = slab + lane / 4 * SLAB_PITCH + 8 * j + lane % 4 * 2;
      *(local int2 *)pair = (int2)(sums[i][j][0], sums[i][j][1]);
      *(local int2 *)(pair + 8 * SLAB_PITCH) = (int2)(sums[i][j][2], sums[i][j][3]);
    }
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
    _Pragma("unroll 2") for (uint down = 0; down < 16; down += 128 / WARP_COLUMNS) {
      const uint row = tile.top + warp_top + 16 * i + down + first_row;
      if (row >= args.rows || column >= args.columns) continue;
      const int4 raw = *(local int4 *)(slab + (down + first_row) * SLAB_PITCH + first_column);
      const uint cell = out_cell(&args, tile, row);
      const int4 exact = corrected(&args, raw, correction, row_sums, cell);
      store_integers(&args.finish, &columns, exact, out, out_element(&args, cell, column), length);
    }
    __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory");
  }
}
