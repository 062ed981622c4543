// The 8-bit matrix product on Hopper's tensor cores, which read both operands from local memory.
// Four warps multiply 64 rows by 128 columns together, and copy a later stage meanwhile.

#include "product_stages.cl"

// The driver compiles for sm_90, which lacks these instructions. So they pass through it as
// comments, which `programs.py` takes out of the PTX when it changes the target.
#define WGMMA "//sm_90a wgmma."

// How many stages are being copied, and how many earlier ones the tensor cores may still read.
#define AHEAD 2
#define BEHIND (STAGES - 1 - AHEAD)

// Where a matrix starts, the bytes from one eight of its rows to the next, and its swizzle.
INLINE ulong descriptor(uint address) {
  return upsample(8u * ROW_BYTES / 16 | 8u / CHUNKS << 30, address / 16 | 1u << 16);
}

#define BLOCK_AT(j) "+r"(sums[j][0]), "+r"(sums[j][1]), "+r"(sums[j][2]), "+r"(sums[j][3])
#define FOUR_BLOCKS(j) BLOCK_AT(j), BLOCK_AT(j + 1), BLOCK_AT(j + 2), BLOCK_AT(j + 3)

INLINE void start_multiplying(int sums[BLOCKS_ACROSS][4], uint a, uint b) {
  __asm__ volatile(
      WGMMA "mma_async.sync.aligned.m64n128k32" TYPES
            " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
            "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
            "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
            "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
            "%64, %65, 1;"
      : FOUR_BLOCKS(0), FOUR_BLOCKS(4), FOUR_BLOCKS(8), FOUR_BLOCKS(12)
      : "l"(descriptor(a)), "l"(descriptor(b))
      : "memory");
}

INLINE void await_oldest_stage(void) {
  __asm__ volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
  __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
}

KERNEL product_wgmma(PRODUCT_PARAMETERS) {
  local int4 stages[STAGES * STAGE_BYTES / 16] __attribute__((aligned(1024)));
  if (group_index() >= args.groups) return;
  const Tile tile = find_tile(&args, group_index(), TILE_ROWS, TILE_COLUMNS);
  const uint base = (uint)(size_t)stages, depth = stages_in_all(&args);
  Loader loader;
  start_loading(&args, a, b, tile, &loader, base, AHEAD, depth);

  const uint a_start = warp_top() / 64 * 64 * ROW_BYTES;
  const uint b_start = (TILE_ROWS + warp_left()) * ROW_BYTES;
  int sums[BLOCKS_DOWN][BLOCKS_ACROSS][4] = {{{0}}};
  uint reading = base, writing = base + AHEAD * STAGE_BYTES;
  _Pragma("unroll 1") for (uint remaining = depth; remaining > 0; --remaining) {
    await_oldest_stage();
    __asm__ volatile(WGMMA "fence.sync.aligned;" ::: "memory");
    UNROLL for (uint k = 0; k < ROW_BYTES; k += 32) {
      UNROLL for (uint i = 0; i < BLOCKS_DOWN; ++i) {
        start_multiplying(sums[i], reading + a_start + i * BLOCK_PITCH * ROW_BYTES + k,
                          reading + b_start + k);
      }
    }
    __asm__ volatile(WGMMA "commit_group.sync.aligned;" ::: "memory");
    if (remaining > AHEAD) load_stage(&args, a, b, &loader, writing);
    commit_stage();
    reading = next_stage(reading, base);
    writing = next_stage(writing, base);
    __asm__ volatile(WGMMA "wait_group.sync.aligned %0;" ::"n"(BEHIND) : "memory");
  }
  __asm__ volatile(WGMMA "wait_group.sync.aligned 0;" ::: "memory");
  store_sums(&args, tile, sums, stages, out, bias, factors, row_sums, column_sums);
}
