// The best k of each line of a dense [outer, length, inner] tensor. Elements become ranks, which
// never tie. `sort_runs` sorts short runs of them, `merge_runs` halves the number of runs until
// one is left, and each keeps only the best k. `report` then looks the winners up.

#include "arithmetic.cl"
#include "quads.cl"

#define BLOCK 1024

typedef struct {
  uint groups;
  uint count;  // of work-items, or for `sort_runs` of runs
  Type type;
  uint largest;
  uint length;
  Divisor inner;
  uint run_bits;
  Divisor runs;  // in a line; for `merge_runs`, rounded up to an even number
  Divisor kept;  // ranks in a run
  uint source_runs;
  uint merged_kept;
  uint x_offset;
  uint values_offset;
  uint indices_offset;
} TopK;

INLINE uint element(const TopK *args, uint line, uint length, uint position) {
  const uint inner = split(&line, args->inner);
  return (line * length + position) * args->inner.value + inner;
}

// In a rank's key all NaNs tie above infinity, and the zeros tie.
#ifdef LONG_KEYS

typedef long2 Rank;  // the key, and the inverted position
#define NO_RANK ((long2)LONG_MIN)

INLINE Rank rank_at(const TopK *args, global const uchar *x, uint at, uint position) {
  long4 key = (long4)(ELEMENTS(const long, x)[at]);
  if (args->type.kind == FLOAT) {
    key = select(key, (long4)0, key == LONG_MIN);
    key = select(ordered_longs(key), (long4)LONG_MAX, are_nans(key));
  }
  return (long2)(args->largest ? key.x : ~key.x, (long)~position);
}

INLINE bool beats(Rank a, Rank b) { return a.x > b.x || (a.x == b.x && a.y > b.y); }
INLINE uint position_in(Rank rank) { return position_of(rank.y); }

#else

typedef long Rank;
#define NO_RANK LONG_MIN

INLINE Rank rank_at(const TopK *args, global const uchar *x, uint at, uint position) {
  int4 key = (int4)read_one(x, args->type, at);
  if (args->type.kind == UNSIGNED) key ^= INT_MIN;
  if (args->type.kind == FLOAT) key = ordered_nan_last(unsigned_zeros(key));
  return rank_by(args->largest ? key : ~key, (uint4)position).x;
}

INLINE bool beats(Rank a, Rank b) { return a > b; }
INLINE uint position_in(Rank rank) { return position_of(rank); }

#endif

// A bitonic sort of BLOCK ranks, as runs of 2^run_bits.
KERNEL sort_runs(global Rank *ranks, global const uchar *x, const TopK args) {
  local Rank block[BLOCK];
  if (group_index() >= args.groups) return;
  const uint run_length = 1 << args.run_bits, first_run = group_index() * (BLOCK >> args.run_bits);

  for (uint i = lane_index(); i < BLOCK; i += GROUP_SIZE) {
    const uint run = first_run + (i >> args.run_bits);
    uint line = run;
    const uint position = split(&line, args.runs) * run_length + (i & (run_length - 1));
    block[i] = NO_RANK;
    if (run < args.count && position < args.length) {
      const uint at = args.x_offset + element(&args, line, args.length, position);
      block[i] = rank_at(&args, x, at, position);
    }
  }
  // Each round joins sorted halves: first against their mirror image, then at halving distances.
  for (uint half_length = 1, reach = 1; half_length < run_length;) {
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint pair = lane_index(); pair < BLOCK / 2; pair += GROUP_SIZE) {
      const uint low = 2 * pair - (pair & (reach - 1));
      const uint high = low ^ (reach == half_length ? 2 * reach - 1 : reach);
      const Rank a = block[low], b = block[high];
      block[low] = beats(a, b) ? a : b;
      block[high] = beats(a, b) ? b : a;
    }
    half_length *= reach == 1 ? 2 : 1;
    reach = reach == 1 ? half_length : reach / 2;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint i = lane_index(); i < BLOCK; i += GROUP_SIZE) {
    const uint run = first_run + (i >> args.run_bits), place = i & (run_length - 1);
    if (run < args.count && place < args.kept.value)
      ranks[run * args.kept.value + place] = block[i];
  }
  leave_together();
}

// A rank's place among two runs is its own, plus the number in the other run that beat it.
KERNEL merge_runs(global Rank *merged, global const Rank *ranks, const TopK args) {
  uint line = item_index();
  if (line >= args.count) return;
  const uint own_place = split(&line, args.kept), run = split(&line, args.runs);
  const uint kept = args.kept.value, first_run = line * args.source_runs, other = run ^ 1;
  const Rank own = run < args.source_runs ? ranks[(first_run + run) * kept + own_place] : NO_RANK;

  uint low = 0, high = other < args.source_runs ? kept : 0;
  while (low < high) {
    const uint middle = (low + high) / 2;
    const Rank rival = ranks[(first_run + other) * kept + middle];
    if (other < run ? !beats(own, rival) : beats(rival, own)) {  // only NO_RANK can tie
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const uint pair = (line * args.runs.value + run) / 2, place = own_place + low;
  if (place < args.merged_kept) merged[pair * args.merged_kept + place] = own;
}

KERNEL report(global uchar *values, global uint *indices, global const Rank *ranks,
              global const uchar *x, const TopK args) {
  uint line = item_index();
  if (line >= args.count) return;
  const uint position = position_in(ranks[line]), place = split(&line, args.kept);
  const uint from = args.x_offset + element(&args, line, args.length, position);
  const uint to = element(&args, line, args.kept.value, place);
#ifdef LONG_KEYS
  ELEMENTS(long, values)[args.values_offset + to] = ELEMENTS(const long, x)[from];
#else
  store_bits(values, args.type.size, args.values_offset + to, load_bits(x, args.type.size, from));
#endif
  indices[args.indices_offset + to] = position;
}
