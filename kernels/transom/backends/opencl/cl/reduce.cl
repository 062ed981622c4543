// Reductions. Built without FLOAT_TOTALS, and with each of its values.
//
// A team of work-items shares each run. Along rows, a run is one result and a step is four of its
// elements; otherwise a run is four neighbouring results and a step is one element of each.
// Member m folds steps m, m + team, ... in order, and then the members fold pairwise. The team's
// size follows from the count alone, so strides and alignment cannot change a float sum.

#include "totals.cl"

#define LOADS_IN_FLIGHT 4
#define SUM_LOADS_IN_FLIGHT 8  // `sum_floats` has registers to spare

INLINE uint4 positions_at(const Reduce *args, uint4 steps) {
  return args->along_rows ? 4 * steps + (uint4)(0, 1, 2, 3) : steps;
}

// Where a run's steps lie, if one axis is reduced.
typedef struct {
  uint4 first;  // the elements of step 0
  uint pitch;   // from one step to the next
  uint whole;   // how many steps have all four elements
  bool aligned;
} Quads;

INLINE Quads find_quads(const Reduce *args, Run run) {
  const uint at = run.at.x, stride = args->reduced.axes[0].strides[0];
  if (args->along_rows) {
    return (Quads){run_offsets(at, stride, 4), 4 * stride, args->count / 4,
                   is_aligned_quad(at, stride, 4)};
  }
  const uint apart = args->kept.steps[0];
  return (Quads){run_offsets(at, apart, run.length), stride, args->count,
                 is_aligned_quad(at | stride, apart, run.length)};
}

// How far a step lies from the first. Those past the last whole one repeat it, because a load
// under a branch would wait.
INLINE uint distance_to(Quads quads, uint step) { return min(step, quads.whole - 1) * quads.pitch; }

// A member's next `count` steps.
INLINE void load_batch(global const uchar *x, uint size, Quads quads, uint step, Team team,
                       uint count, uint4 *bytes) {
  if (quads.aligned) {
    UNROLL for (uint i = 0; i < count; ++i) {
      const uint at = quads.first.x + distance_to(quads, step + i * team.size);
      bytes[i] = load_aligned(x, size, at / 4);
    }
  } else {
    UNROLL for (uint i = 0; i < count; ++i) {
      bytes[i] = gather(x, size, quads.first + distance_to(quads, step + i * team.size));
    }
  }
}

INLINE bool has_whole_batch(Quads quads, uint step, Team team) {
  return step + (LOADS_IN_FLIGHT - 1) * team.size < quads.whole;
}

#ifndef FLOAT_TOTALS
// The extremes of a member's f32 quads from `*step` on, while it has whole batches.
// Ranks are slow to compare, so it makes them only of the best keys. No float's key is INT_MIN.
INLINE Totals rank_floats(const Reduce *args, global const uchar *x, Quads quads, Team team,
                          uint *step) {
  int4 best = INT_MIN;
  uint4 best_steps = 0;
  while (has_whole_batch(quads, *step, team)) {
    uint4 bits[LOADS_IN_FLIGHT];
    load_batch(x, 4, quads, *step, team, LOADS_IN_FLIGHT, bits);
    UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i, *step += team.size) {
      const int4 next = keys(args, FLOAT, as_int4(bits[i]));
      best_steps = select(best_steps, (uint4)*step, next > best);
      best = max(best, next);
    }
  }
  return rank_by(best, positions_at(args, best_steps));
}
#endif

// One member's totals.
INLINE Totals accumulate(const Reduce *args, global const uchar *x, Run run, Team team) {
  const Quads quads = find_quads(args, run);
  Totals totals = (Totals)neutral(args->fold);
  uint step = team.member;
#if FLOAT_TOTALS != 64
  if (args->reduced.rank <= 1 && args->type.size <= 4) {
#ifndef FLOAT_TOTALS
    if (args->type.kind == FLOAT && args->type.size == 4) {
      totals = rank_floats(args, x, quads, team, &step);
    }
#endif
    while (has_whole_batch(quads, step, team)) {
      uint4 bytes[LOADS_IN_FLIGHT];
      load_batch(x, args->type.size, quads, step, team, LOADS_IN_FLIGHT, bytes);
#ifndef FLOAT_TOTALS
      if (args->fold == SUM && args->type.size <= 2) {  // widening once is much cheaper
        int4 sums = 0;
        UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i) sums += decode(bytes[i], args->type);
        totals += convert_long4(sums);
        step += LOADS_IN_FLIGHT * team.size;
        continue;
      }
#endif
      UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i, step += team.size) {
        const Totals next =
            terms(args, decode(bytes[i], args->type), positions_at(args, (uint4)step));
        totals = join(args->fold, totals, next);
      }
    }
  }
#endif

  const uint steps = args->along_rows ? (args->count + 3) / 4 : args->count;
  for (; step < steps; step += team.size) {
    const uint4 positions = positions_at(args, (uint4)step);
    const uint4 inside = min(positions, (uint4)(args->count - 1));
    uint4 from = args->along_rows ? (uint4)run.at.x : quads.first;
    if (args->reduced.rank <= 1) {
      from += inside * args->reduced.axes[0].strides[0];
    } else {
      from += (uint4)(locate(&args->reduced, inside.x).x, locate(&args->reduced, inside.y).x,
                      locate(&args->reduced, inside.z).x, locate(&args->reduced, inside.w).x);
    }
    const Totals next = gather_terms(args, x, from, positions);
    totals = join(args->fold, totals, keep(next, positions == inside, neutral(args->fold)));
  }
  return totals;
}

// Joins the totals of a team's members, and finishes its run. The whole group has to call it.
INLINE void conclude(const Reduce *args, Fold fold, Team team, Run run, Totals totals,
                     local Totals *shared, global uchar *out, global uint *indices) {
  const uint lane = lane_index();
  shared[lane] = totals;
  for (uint reach = team.size / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.member < reach) {
      shared[lane] = join(fold, shared[lane], shared[lane + reach * team.pitch]);
    }
  }
  if (team.member == 0) {
    totals = shared[lane];
    if (args->along_rows) {
      totals = join(fold, totals, totals.zwxy);
      totals = join(fold, totals, totals.yxwz);
    }
    for (uint i = 0; i < run.length; ++i, totals = totals.yzwx) {
      finish(args, totals.x, out, indices, run.at + i * FOUR(args->kept.steps));
    }
  }
  leave_together();
}

KERNEL reduce(REDUCE_PARAMETERS) {
  local Totals shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Team team = find_team(args.team_bits, args.along_rows);
  const Run run = find_run(&args, team, 4);
  Totals totals = (Totals)neutral(args.fold);
  if (run.length) totals = accumulate(&args, x, run, team);
  conclude(&args, args.fold, team, run, totals, shared, out, indices);
}

#if FLOAT_TOTALS == 32

// `accumulate` for a sum of f32 along one axis. A sum that starts at +0 never becomes -0, so adding
// +0 in place of a missing element changes no bit.
INLINE float4 add_floats(const Reduce *args, global const uchar *x, Run run, Team team) {
  const Quads quads = find_quads(args, run);
  float4 sums = 0.0f;
  for (uint step = team.member; step < quads.whole; step += SUM_LOADS_IN_FLIGHT * team.size) {
    uint4 bits[SUM_LOADS_IN_FLIGHT];
    load_batch(x, 4, quads, step, team, SUM_LOADS_IN_FLIGHT, bits);
    UNROLL for (uint i = 0; i < SUM_LOADS_IN_FLIGHT; ++i) {
      sums += step + i * team.size < quads.whole ? as_float4(bits[i]) : 0.0f;
    }
  }
  const uint left_over = args->along_rows ? args->count % 4 : 0;
  if (left_over && team.member == (quads.whole & (team.size - 1))) {
    const uint at = run.at.x + quads.whole * quads.pitch;
    const float4 last = as_float4(gather(x, 4, run_offsets(at, quads.pitch / 4, left_over)));
    sums += keep(last, (uint4)(0, 1, 2, 3) < left_over, 0.0f);
  }
  return sums;
}

// The commonest reduction, without the code for all others, which costs a GPU microseconds.
KERNEL sum_floats(REDUCE_PARAMETERS) {
  local float4 shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Team team = find_team(args.team_bits, args.along_rows);
  const Run run = find_run(&args, team, 4);
  const float4 sums = run.length ? add_floats(&args, x, run, team) : 0.0f;
  conclude(&args, SUM, team, run, sums, shared, out, indices);
}

#endif
