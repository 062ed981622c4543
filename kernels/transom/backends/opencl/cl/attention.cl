// Attention, for a run of tiles of ROWS queries: their scores, the softmax of those in place, and
// the product with the values. Row r of a head of keys is query r / group of its head r % group.

#include "fetching.cl"
#include "summation.cl"

// GENERATED

typedef struct {
  uint groups;
  uint first_tile;
  uint tiles;
  Divisor groups_per_tile;
  uint slab_bits;
  Divisor tiles_per_head;
  uint rows_per_head;
  Divisor group;
  uint keys;
  uint depth;
  uint value_depth;
  int offset;
  float scale;
  float softcap;
  uint size;
  uint mask_size;     // 0 without one
  uint row_steps[4];  // along the last axis of q, the output and the mask
  uint key_steps[2];  // from one key to the next, in k and v
  uint term_steps[2];
  Walk rows;
  Walk heads;
} Attention;

#define ATTENTION_PARAMETERS                                                                      \
  global float *scores, global uchar *out, global const uchar *first, global const uchar *second, \
      const Attention args

typedef struct {
  uint head;
  uint top;  // among the head's rows
  uint rows;
  uint keys;  // that its last row sees
  uint scores;
} Tile;

INLINE uint visible_keys(const Attention *args, uint row) {
  return (uint)clamp((long)QUOTIENT(uint, row, args->group) + args->offset + 1, 0L,
                     (long)args->keys);
}

INLINE Tile find_tile(const Attention *args, uint number) {
  uint head = args->first_tile + number;
  const uint top = split(&head, args->tiles_per_head) * ROWS;
  const uint rows = min((uint)ROWS, args->rows_per_head - top);
  return (Tile){head, top, rows, visible_keys(args, top + rows - 1), number * ROWS * args->keys};
}

INLINE uint4 locate_row(const Attention *args, Tile tile, uint row) {
  return locate(&args->rows, tile.head * args->rows_per_head + tile.top + row);
}

// Either q times k into the scores, or the scores times v into the output.
typedef struct {
  const Attention *args;
  bool scoring;
  Tile tile;
  global float *scores;
  global uchar *out;
  global const uchar *q, *right;
  uint right_start;
} Product;

INLINE uint left_start(const Product *p, uint row) {
  return p->scoring ? locate_row(p->args, p->tile, row).x : p->tile.scores + row * p->args->keys;
}

INLINE float8 left_terms(const Product *p, uint start, uint k) {
  const Attention *args = p->args;
  if (p->scoring) return read_terms(p->q, args->size, start, args->row_steps[0], k, args->depth);
  return read_terms((global const uchar *)p->scores, 4, start, 1, k, p->tile.keys);
}

INLINE float8 right_terms(const Product *p, uint column, uint k) {
  const Attention *args = p->args;
  const uint across = p->scoring ? args->key_steps[0] : args->term_steps[1];
  const uint along = p->scoring ? args->term_steps[0] : args->key_steps[1];
  return read_terms(p->right, args->size, p->right_start + column * across, along, k,
                    p->scoring ? args->depth : p->tile.keys);
}

// A key of weight 0 takes no part. That only shows if its value is not finite, as a NaN.
INLINE float blend_without_zeros(const Product *p, uint row, uint column) {
  const Attention *args = p->args;
  float total = 0, sum = 0;
  for (uint key = 0; key < p->tile.keys; ++key) {
    const float weight = p->scores[left_start(p, row) + key];
    const uint at = p->right_start + key * args->key_steps[1] + column * args->term_steps[1];
    if (weight != 0) sum = fma(weight, read_float(p->right, args->size, at), sum);
    if ((key + 1) % SLAB == 0) total += sum, sum = 0;
  }
  return total + sum;
}

INLINE void finish(const Product *p, uint row, uint column, float total) {
  const Attention *args = p->args;
  if (p->scoring) {
    p->scores[p->tile.scores + row * args->keys + column] = total;
  } else {
    write_float(p->out, args->size, locate_row(args, p->tile, row).y + column * args->row_steps[1],
                isnan(total) ? blend_without_zeros(p, row, column) : total);
  }
}

#include "fetched_product.cl"

KERNEL score(ATTENTION_PARAMETERS) {
  local float shared[SHARED_FLOATS] __attribute__((aligned(16)));
  uint number = group_index();
  if (number >= args.groups) return;
  const uint part = split(&number, args.groups_per_tile);
  const Tile tile = find_tile(&args, number);
  if (part * (GROUP_SIZE >> args.slab_bits) >= tile.keys) return;
  const Product product = {&args, true,  tile,   scores,
                           out,   first, second, locate(&args.heads, tile.head).x};
  multiply(&product, (Block){tile.rows, tile.keys, args.depth, part, args.slab_bits}, shared);
  leave_together();
}

KERNEL blend(ATTENTION_PARAMETERS) {
  local float shared[SHARED_FLOATS] __attribute__((aligned(16)));
  uint number = group_index();
  if (number >= args.groups) return;
  const uint part = split(&number, args.groups_per_tile);
  const Tile tile = find_tile(&args, number);
  const Product product = {&args, false, tile,   scores,
                           out,   first, second, locate(&args.heads, tile.head).y};
  multiply(&product, (Block){tile.rows, args.value_depth, tile.keys, part, args.slab_bits}, shared);
  leave_together();
}

INLINE float adjusted(const Attention *args, float score, global const uchar *mask, uint at) {
  float t = score * args->scale;
  if (args->softcap != 0) t = args->softcap * library_tanh((float2)quotient(t, args->softcap)).x;
  if (args->mask_size == 1) return mask[at] ? t : -INFINITY;
  return args->mask_size ? t + read_float(mask, args->mask_size, at) : t;
}

// Combines one value from each of a row's work-items, in halves, and gives all of them the result.
// A NaN needs no care in the highest: it reaches the sum, and from there every weight.
INLINE float fold_partials(local float *shared, float own, bool highest) {
  shared[lane_index()] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  local const float *partials = shared + lane_index() / PARTIALS * PARTIALS;
  const float16 a = vload16(0, partials), b = vload16(1, partials);
  barrier(CLK_LOCAL_MEM_FENCE);
#define COMBINE(a, b) (highest ? fmax(a, b) : (a) + (b))
  const float16 sixteen = COMBINE(a, b);
  const float8 eight = COMBINE(sixteen.lo, sixteen.hi);
  const float4 four = COMBINE(eight.lo, eight.hi);
  const float2 two = COMBINE(four.lo, four.hi);
  return COMBINE(two.x, two.y);
}

// A row has one work-item for each partial sum. `first` is the mask.
KERNEL weigh(ATTENTION_PARAMETERS) {
  local float shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const uint number = item_index() / PARTIALS, row = number % ROWS, own = lane_index() % PARTIALS;
  const Tile tile = find_tile(&args, min(number / ROWS, args.tiles - 1));
  const bool exists = number / ROWS < args.tiles && row < tile.rows;
  const uint count = exists ? visible_keys(&args, tile.top + row) : 0;
  const uint mask_start = locate_row(&args, tile, exists ? row : 0).z;
  global float *line = scores + tile.scores + row * args.keys;

  float highest = -INFINITY;
  for (uint key = own; key < count; key += PARTIALS) {
    line[key] = adjusted(&args, line[key], first, mask_start + key * args.row_steps[2]);
    highest = fmax(highest, line[key]);
  }
  highest = fold_partials(shared, highest, true);
  if (highest == -INFINITY) highest = 0;

  Pairs blocks;
  blocks.count = 0;
  for (uint block = 0; block * BLOCK < args.keys; ++block) {
    const uint end = min((block + 1) * BLOCK, count);
    float partial = 0;
    for (uint key = block * BLOCK + own; key < end; key += PARTIALS)
      partial += line[key] = library_exp_of_negative((float2)(line[key] - highest)).x;
    push_pair(&blocks, false, fold_partials(shared, partial, false));
  }
  const float sum = total_of_pairs(&blocks, false);

  const float factor = sum == 0 ? 0 : quotient(1, sum);
  for (uint key = own; exists && key < tile.keys; key += PARTIALS)
    line[key] = key < count ? line[key] * factor : 0;
  leave_together();
}
