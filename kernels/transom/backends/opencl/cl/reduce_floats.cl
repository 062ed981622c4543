// Float sums and products along one axis: the total of a block, and that of the blocks' totals.

#include "totals.cl"

#define BATCH 8  // steps whose loads are in flight together

#if FLOAT_TOTALS == 64

typedef long4 Loaded;

INLINE Loaded load_terms(global const uchar *x, uint size, uint4 at, bool aligned) {
  return gather_longs(x, at);
}

INLINE Totals to_reals(const Reduce *args, Type type, Loaded bits) { return as_double4(bits); }

#else

typedef uint4 Loaded;

INLINE Loaded load_terms(global const uchar *x, uint size, uint4 at, bool aligned) {
  if (aligned) return load_aligned(x, size, at.x / 4);
  return size == 8 ? as_uint4(convert_float4(gather_longs(x, at))) : gather(x, size, at);
}

INLINE Totals to_reals(const Reduce *args, Type type, Loaded bytes) {
  if (type.size == 8) return as_float4(bytes);
  const int4 values = decode(bytes, type);
  if (type.kind == FLOAT) return as_float4(values);
  if (type.size < 4) return convert_float4(values - args->range.zero_point) * args->scale;
  return type.kind == SIGNED ? convert_float4(values) : convert_float4(as_uint4(values));
}

#endif

// A member's next steps. Those past the end repeat the last, since a load under a branch would
// wait.
INLINE void load_batch(const Reduce *args, global const uchar *x, uint size, uint4 first, uint step,
                       Team team, bool aligned, Loaded *batch) {
  const uint stride = args->reduced.axes[0].strides[0];
  const uint last = args->count - (aligned && args->along_rows ? 4 : 1);
  UNROLL for (uint i = 0; i < BATCH; ++i) {
    const uint4 positions = positions_at(args, (uint4)(step + i * team.size));
    batch[i] = load_terms(x, size, first + min(positions, (uint4)last) * stride, aligned);
  }
}

// One member's partial totals.
INLINE Totals accumulate(const Reduce *args, Fold fold, Type type, global const uchar *x, Run run,
                         Team team) {
  const uint at = run.at.x, stride = args->reduced.axes[0].strides[0], apart = args->kept.steps[0];
  const uint4 first = args->along_rows ? (uint4)at : run_offsets(at, apart, run.length);
  const bool aligned = args->along_rows ? is_aligned_quad(at | args->count, stride, 4)
                                        : is_aligned_quad(at | stride, apart, run.length);
  const uint steps = args->along_rows ? (args->count + 3) / 4 : args->count;
  Totals totals = (Totals)neutral(fold);
  for (uint step = team.member; step < steps; step += BATCH * team.size) {
    Loaded batch[BATCH];
    if (aligned && type.size <= 4) {
      load_batch(args, x, type.size, first, step, team, true, batch);
    } else {
      load_batch(args, x, type.size, first, step, team, false, batch);
    }
    Totals terms[BATCH];
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      const int4 exists = positions_at(args, (uint4)(step + i * team.size)) < args->count;
      terms[i] = keep(raised(fold, to_reals(args, type, batch[i])), exists, neutral(fold));
    }
    if (args->count > SHORT_BLOCK) {
      UNROLL for (uint i = 0; i < BATCH; ++i) totals = join(fold, totals, terms[i]);
    } else {
      UNROLL for (uint i = 0; i < 4; ++i) terms[i] = join(fold, terms[i], terms[i + 4]);
      UNROLL for (uint i = 0; i < 2; ++i) terms[i] = join(fold, terms[i], terms[i + 2]);
      totals = join(fold, totals, join(fold, terms[0], terms[1]));
    }
  }
  return totals;
}

INLINE void fold_block(const Reduce *args, Fold fold, Type type, global const uchar *x,
                       local Totals *shared, global uchar *out) {
  const Team team = find_team(args->team_bits, args->along_rows);
  const Run run = find_run(args, team, 4);
  Totals totals = (Totals)neutral(fold);
  if (run.length) totals = accumulate(args, fold, type, x, run, team);
  conclude(args, fold, team, run, totals, shared, out, 0);
}

KERNEL reduce_floats(REDUCE_PARAMETERS) {
  local Totals shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  fold_block(&args, args.fold, args.type, x, shared, out);
}

// The commonest reduction, without the code for all others, which costs a GPU microseconds.
KERNEL sum_floats(REDUCE_PARAMETERS) {
  local Totals shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  fold_block(&args, SUM, (Type){sizeof(Total), FLOAT}, x, shared, out);
}

// Each member takes a whole subtree of the blocks' totals.
KERNEL fold_pairs(REDUCE_PARAMETERS) {
  local Total shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Team team = find_team(args.team_bits, true);
  const Run run = find_run(&args, team, 1);
  const uint span = 1u << (32 - clz((args.count - 1) >> args.team_bits)), lane = lane_index();
  const bool multiplies = args.fold == PRODUCT;
  Pairs pairs;
  pairs.count = 0;
  for (uint i = team.member * span; i < min((team.member + 1) * span, args.count); ++i) {
    const uint at = run.at.x + i * args.reduced.axes[0].strides[0];
    push_pair(&pairs, multiplies, ELEMENTS(const Total, x)[at]);
  }
  shared[lane] = total_of_pairs(&pairs, multiplies);
  for (uint reach = 1; reach < team.size; reach *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if ((team.member & (2 * reach - 1)) == 0)
      shared[lane] = combine(multiplies, (Totals)shared[lane], (Totals)shared[lane + reach]).x;
  }
  if (team.member == 0 && run.length) finish(&args, shared[lane], out, indices, run.at);
  leave_together();
}
