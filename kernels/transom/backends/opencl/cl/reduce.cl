// Reductions whose totals are exact: those of integers, and extremes.
//
// Member m of a team folds steps m, m + team, ... of its run, and then the members fold pairwise.

#include "totals.cl"

#define LOADS_IN_FLIGHT 4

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

// A member's next steps, which are whole.
INLINE void load_batch(global const uchar *x, uint size, Quads quads, uint step, Team team,
                       uint4 *bytes) {
  if (quads.aligned) {
    UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i) {
      bytes[i] = load_aligned(x, size, (quads.first.x + (step + i * team.size) * quads.pitch) / 4);
    }
  } else {
    UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i) {
      bytes[i] = gather(x, size, quads.first + (step + i * team.size) * quads.pitch);
    }
  }
}

INLINE bool has_whole_batch(Quads quads, uint step, Team team) {
  return step + (LOADS_IN_FLIGHT - 1) * team.size < quads.whole;
}

// The extremes of a member's f32 quads from `*step` on, while it has whole batches.
// Ranks are slow to compare, so it makes them only of the best keys. No float's key is INT_MIN.
INLINE Totals rank_floats(const Reduce *args, global const uchar *x, Quads quads, Team team,
                          uint *step) {
  int4 best = INT_MIN;
  uint4 best_steps = 0;
  while (has_whole_batch(quads, *step, team)) {
    uint4 bits[LOADS_IN_FLIGHT];
    load_batch(x, 4, quads, *step, team, bits);
    UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i, *step += team.size) {
      const int4 next = keys(args, FLOAT, as_int4(bits[i]));
      best_steps = select(best_steps, (uint4)*step, next > best);
      best = max(best, next);
    }
  }
  return rank_by(best, positions_at(args, best_steps));
}

// One member's totals.
INLINE Totals accumulate(const Reduce *args, global const uchar *x, Run run, Team team) {
  const Quads quads = find_quads(args, run);
  Totals totals = (Totals)neutral(args->fold);
  uint step = team.member;
  if (args->reduced.rank <= 1 && args->type.size <= 4) {
    if (args->type.kind == FLOAT && args->type.size == 4) {
      totals = rank_floats(args, x, quads, team, &step);
    }
    while (has_whole_batch(quads, step, team)) {
      uint4 bytes[LOADS_IN_FLIGHT];
      load_batch(x, args->type.size, quads, step, team, bytes);
      if (args->fold == SUM && args->type.size <= 2) {  // widening once is much cheaper
        int4 sums = 0;
        UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i) sums += decode(bytes[i], args->type);
        totals += convert_long4(sums);
        step += LOADS_IN_FLIGHT * team.size;
        continue;
      }
      UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i, step += team.size) {
        const Totals next =
            terms(args, decode(bytes[i], args->type), positions_at(args, (uint4)step));
        totals = join(args->fold, totals, next);
      }
    }
  }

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

KERNEL reduce(REDUCE_PARAMETERS) {
  local Totals shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Team team = find_team(args.team_bits, args.along_rows);
  const Run run = find_run(&args, team, 4);
  Totals totals = (Totals)neutral(args.fold);
  if (run.length) totals = accumulate(&args, x, run, team);
  conclude(&args, args.fold, team, run, totals, shared, out, indices);
}
