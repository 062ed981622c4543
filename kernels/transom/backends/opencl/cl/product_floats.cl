// The float matrix product. Every shape of tile gives the same bits: one work-item runs a slab's
// whole fma chain, and slabs are added in rising order.
//
// The host defines the rest. A group's work-items stand ACROSS to a row, each with ITEM_ROWS rows
// of ITEM_QUADS quads of sums. A step takes DEPTH terms through local memory while the next ones
// load.

#include "float_operands.cl"

#define ALWAYS_UNROLL _Pragma("unroll")
#define DOWN (GROUP_SIZE / ACROSS)
#define ROWS (DOWN * ITEM_ROWS)
#define QUADS (ACROSS * ITEM_QUADS)
#define CHUNKS (DEPTH / 4)
#define A_ROWS_PER_LOAD (GROUP_SIZE / CHUNKS)
#define B_ROWS_PER_LOAD (GROUP_SIZE / QUADS)
#define A_LOADS ((ROWS + A_ROWS_PER_LOAD - 1) / A_ROWS_PER_LOAD)
#define B_LOADS (DEPTH / B_ROWS_PER_LOAD)

// Terms are numbered in the order of the sum: by slab, then by tap, then by channel.
INLINE Point term_offset(const Product *args, uint term) {
  uint slab = term, tap = split(&slab, args->slabs.terms);
  const Divisor channels =
      slab == args->slabs.last ? args->slabs.last_channels : (Divisor){SLAB, 1, SLAB_BITS};
  const uint channel = slab * SLAB + split(&tap, channels);
  return tap_offset(&args->patches, tap, channel);
}

// What a work-item brings to each step: a chunk of some rows of a, and a quad of some rows of b.
typedef struct {
  Point corners[A_LOADS];
  uint b_quad;
  uint4 a[A_LOADS];
  uint4 b[B_LOADS];
} Loader;

INLINE void load_step(const Product *args, global const uchar *a, global const uchar *b,
                      Loader *loader, uint term) {
  const Patches *patches = &args->patches;
  const uint first = term + lane_index() % CHUNKS * 4;
  UNROLL for (uint i = 0; i < A_LOADS; ++i) loader->a[i] = 0;
  if (patches->whole_chunks) {
    const Point offset = term_offset(args, first);
    UNROLL for (uint i = 0; i < A_LOADS; ++i) {
      const Point corner = loader->corners[i];
      if (in_image(patches, corner, offset, first)) {
        loader->a[i] = load_aligned(a, A_SIZE, (corner.word + offset.word) / 4);
      }
    }
  } else {
    UNROLL for (uint k = 0; k < 4; ++k) {
      const Point offset = term_offset(args, first + k);
      UNROLL for (uint i = 0; i < A_LOADS; ++i) {
        const Point corner = loader->corners[i];
        const bool inside = in_image(patches, corner, offset, first + k);
        const float value = inside ? load_a(a, corner.word + offset.word) : 0;
        loader->a[i] = (uint4)(loader->a[i].yzw, as_uint(value));
      }
    }
  }
  UNROLL for (uint i = 0; i < B_LOADS; ++i) {
    const uint row = term + lane_index() / QUADS + i * B_ROWS_PER_LOAD;
    loader->b[i] = row < patches->words ? load_b(args, b, loader->b_quad, row) : (uint4)0;
  }
}

typedef struct {
  float4 a[CHUNKS][ROWS + (CHUNKS < 8 ? 8 / CHUNKS : 1)];  // padded against bank conflicts
  float4 b[DEPTH][QUADS];
} Stage;

INLINE void store_step(const Product *args, const Loader *loader, local Stage *stage) {
  UNROLL for (uint i = 0; i < A_LOADS; ++i) {
    const uint row = lane_index() / CHUNKS + i * A_ROWS_PER_LOAD, chunk = lane_index() % CHUNKS;
    if (ROWS % A_ROWS_PER_LOAD != 0 && row >= ROWS) break;
    stage->a[chunk][row] = widened(loader->a[i], A_SIZE == 2 && args->patches.whole_chunks);
  }
  UNROLL for (uint i = 0; i < B_LOADS; ++i) {
    stage->b[lane_index() / QUADS + i * B_ROWS_PER_LOAD][lane_index() % QUADS] =
        widened(loader->b[i], B_SIZE == 2);
  }
}

// The inner loops unroll on a CPU too, or its sums would stay in memory.
INLINE void multiply_step(local const Stage *stage, uint down, uint across,
                          float4 sums[ITEM_ROWS][ITEM_QUADS]) {
  UNROLL for (uint chunk = 0; chunk < CHUNKS; ++chunk) {
    float4 a[ITEM_ROWS];
    ALWAYS_UNROLL for (uint i = 0; i < ITEM_ROWS; ++i) a[i] = stage->a[chunk][down + i * DOWN];
    ALWAYS_UNROLL for (uint k = 0; k < 4; ++k) {
      ALWAYS_UNROLL for (uint i = 0; i < ITEM_ROWS; ++i) {
        ALWAYS_UNROLL for (uint j = 0; j < ITEM_QUADS; ++j) {
          sums[i][j] = fma(a[i].xxxx, stage->b[4 * chunk + k][across + j * ACROSS], sums[i][j]);
        }
        a[i] = a[i].yzwx;
      }
    }
  }
}

INLINE bool meets_padding(const Product *args, Point corner) {
  const uint last = args->patches.words - 1;
  return !in_image(&args->patches, corner, term_offset(args, 0), 0) ||
         !in_image(&args->patches, corner, term_offset(args, last), last);
}

// A quad's total of the terms from `span.x` to `span.y` that lie within the image.
INLINE float4 total_without_padding(const Product *args, global const uchar *a,
                                    global const uchar *b, Point corner, uint b_quad, uint2 span) {
  float4 total = 0, sum = 0;
  for (uint term = span.x; term < span.y; ++term) {
    const Point offset = term_offset(args, term);
    if (in_image(&args->patches, corner, offset, term)) {
      const float4 weights = widened(load_b(args, b, b_quad, term), B_SIZE == 2);
      sum = fma((float4)load_a(a, corner.word + offset.word), weights, sum);
    }
    uint next = term + 1;
    if (split(&next, args->slabs.terms) == 0) {
      total += sum;
      sum = 0;
    }
  }
  return total + sum;
}

KERNEL product_floats(global uchar *out, global const uchar *a, global const uchar *b,
                      global const int *bias, const Product args) {
  local Stage stages[2];
  if (group_index() >= args.groups) return;
  uint index = group_index();
  const uint part = split(&index, args.slabs.parts);
  const Tile tile = find_tile(&args, index, ROWS, 4 * QUADS);
  const uint start = part * args.slabs.part_terms;
  const uint stop = min(start + args.slabs.part_terms, args.patches.words);
  const uint b_start = args.b_offset + tile.batch.y * args.b_words;
  // Local memory serves two neighbours at once if they want the same values of a, or of b.
  const uint down = lane_index() / (2 * ACROSS) * 2 + lane_index() % 2;
  const uint across = lane_index() / 2 % ACROSS;

  Loader loader;
  UNROLL for (uint i = 0; i < A_LOADS; ++i) {
    loader.corners[i] = a_row(&args, tile, lane_index() / CHUNKS + i * A_ROWS_PER_LOAD);
  }
  loader.b_quad = (b_start + min(tile.left + lane_index() % QUADS * 4, args.columns - 1)) / 4;
  load_step(&args, a, b, &loader, start);

  float4 totals[ITEM_ROWS][ITEM_QUADS] = {{0}};
  for (uint term = start, stage = 0; term < stop;) {
    float4 sums[ITEM_ROWS][ITEM_QUADS] = {{0}};
    const uint slab_stop = min(term + args.slabs.terms.value, stop);
    for (; term < slab_stop; term += DEPTH) {
      store_step(&args, &loader, &stages[stage]);
      barrier(CLK_LOCAL_MEM_FENCE);
      if (term + DEPTH < stop) load_step(&args, a, b, &loader, term + DEPTH);
      multiply_step(&stages[stage], down, across, sums);
      stage ^= 1;
    }
    UNROLL for (uint i = 0; i < ITEM_ROWS; ++i) {
      UNROLL for (uint j = 0; j < ITEM_QUADS; ++j) totals[i][j] += sums[i][j];
    }
  }

  UNROLL for (uint j = 0; j < ITEM_QUADS; ++j) {
    const uint left = tile.left + 4 * (across + j * ACROSS);
    if (left >= args.columns) break;
    const uint length = min(4u, args.columns - left);
    const Columns columns = load_columns(&args.finish, bias, 0, tile.batch.w + left, length);
    UNROLL for (uint i = 0; i < ITEM_ROWS; ++i) {
      const uint row = down + i * DOWN;
      if (tile.top + row >= args.rows) break;
      float4 total = totals[i][j];
      // The tiles multiply padding as zeros, which a weight that is not finite turns into NaN.
      if (any(isnan(total)) && meets_padding(&args, a_row(&args, tile, row))) {
        total = total_without_padding(&args, a, b, a_row(&args, tile, row), (b_start + left) / 4,
                                      (uint2)(start, stop));
      }
      const uint at = out_element(&args, out_cell(&args, tile, tile.top + row), left);
      write_run(out, (Type){args.finish.out.size, FLOAT}, at + part * args.slabs.part_size, 1,
                length, finish_floats(&args.finish, &columns, total));
    }
  }
  leave_together();
}
