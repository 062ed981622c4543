// Reductions. Built twice: with FLOAT_TOTALS for float sums and products, and without it for
// integer ones and for extremes.
//
// A team of work-items shares each run. Along rows, a run is one result and a step is four of its
// elements; otherwise a run is four neighbouring results and a step is one element of each.
// Member m folds steps m, m + team, ... in order, and then the members fold pairwise. The team's
// size follows from the count alone, so strides and alignment cannot change a float sum.

#include "arithmetic.cl"
#include "quads.cl"
#include "team.cl"

#define LOADS_IN_FLIGHT 4

typedef enum { SUM, SUM_OF_SQUARES, PRODUCT, SMALLEST, LARGEST } Fold;

typedef enum {
  TOTAL,  // times `scalar`, if it is an integer
  MEAN,
  QUANTIZED_SUM,
  QUANTIZED_MEAN,
  QUANTIZED_PRODUCT,
  VALUE,
  VALUE_AND_INDEX,  // the index goes to `indices`
  INDEX,
  INDEX_OF_CHUNKS,  // `indices` holds the index within each chunk
} Result;

typedef struct {
  uint groups;
  Type type;
  Type out;
  Fold fold;
  Result result;
  uint along_rows;
  uint count;
  uint team_bits;
  uint whole_count[2];  // of the caller's elements, low word first
  int scalar;
  Range range;
  float scale;  // of the input for a quantized product, and else the factor of a quantized mean
  float offset;
  Divisor chunks;
  uint chunk_elements;
  uint axis_elements;
  Runs kept;     // x, out, indices
  Walk reduced;  // x, indices
} Reduce;

#ifdef FLOAT_TOTALS

typedef float Total;
typedef float4 Totals;

INLINE Total neutral(Fold fold) { return fold == PRODUCT ? 1.0f : 0.0f; }
INLINE Totals join(Fold fold, Totals a, Totals b) { return fold == PRODUCT ? a * b : a + b; }

INLINE Totals terms(const Reduce *args, int4 values, uint4 positions) {
  if (args->type.kind != FLOAT) {
    return convert_float4(values - args->range.zero_point) * args->scale;
  }
  const float4 reals = as_float4(values);
  return args->fold == SUM_OF_SQUARES ? reals * reals : reals;
}

INLINE Totals gather_terms(const Reduce *args, global const uchar *x, uint4 at, uint4 positions) {
  return terms(args, decode(gather(x, args->type.size, at), args->type), positions);
}

INLINE Totals keep(Totals terms, int4 wanted, Total otherwise) {
  return select((Totals)otherwise, terms, wanted);
}

INLINE void finish(const Reduce *args, Total total, global uchar *out, global uint *indices,
                   uint4 at) {
  if (args->result == MEAN) total /= (float)upsample(args->whole_count[1], args->whole_count[0]);
  int value = as_int(total);
  if (args->result == QUANTIZED_PRODUCT) {
    const int steps = isnan(total) ? 0 : convert_int_sat(round(total / args->scale));
    value = place((int4)steps, args->range).x;
  }
  write_one(out, args->out, at.y, value);
}

#else

typedef long Total;
typedef long4 Totals;

INLINE Total neutral(Fold fold) { return fold >= SMALLEST ? LONG_MIN : fold == PRODUCT; }

INLINE Totals join(Fold fold, Totals a, Totals b) {
  if (fold >= SMALLEST) return max(a, b);
  if (fold == PRODUCT) return as_long4(as_ulong4(a) * as_ulong4(b));
  return as_long4(as_ulong4(a) + as_ulong4(b));
}

// Every extreme becomes the largest key. A NaN beats all, and for an index the zeros tie.
INLINE int4 keys(const Reduce *args, Kind kind, int4 values) {
  const int flip = args->fold == SMALLEST ? -1 : 0;
  if (kind != FLOAT) return values ^ flip;
  if (args->result != VALUE) values = unsigned_zeros(values);
  return select(ordered(values) ^ flip, (int4)INT_MAX, is_nan(values));
}

INLINE int value_of(const Reduce *args, int key) {
  const int4 value = (int4)(args->fold == SMALLEST ? ~key : key);
  return args->type.kind == FLOAT ? ordered(value).x : value.x;
}

INLINE Totals terms(const Reduce *args, int4 values, uint4 positions) {
  if (args->fold >= SMALLEST) return rank_by(keys(args, args->type.kind, values), positions);
  const long4 wide = convert_long4(values);
  return args->fold == SUM_OF_SQUARES ? wide * wide : wide;
}

INLINE Totals gather_terms(const Reduce *args, global const uchar *x, uint4 at, uint4 positions) {
  global const long *totals = ELEMENTS(const long, x);
  if (args->type.size == 8) return (long4)(totals[at.x], totals[at.y], totals[at.z], totals[at.w]);
  return terms(args, decode(gather(x, args->type.size, at), args->type), positions);
}

INLINE Totals keep(Totals terms, int4 wanted, Total otherwise) {
  return select((Totals)otherwise, terms, convert_long4(wanted));
}

INLINE long finished(const Reduce *args, Total total, global uint *indices, uint4 at) {
  const long count = upsample(args->whole_count[1], args->whole_count[0]);
  const long low = args->range.low, high = args->range.high;
  uint position = position_of(total);
  switch (args->result) {
    case MEAN: return total / count;
    case QUANTIZED_SUM: return clamp(total - (count - 1) * args->range.zero_point, low, high);
    case QUANTIZED_MEAN:
      return clamp(convert_long_sat_rte(convert_float(total) * args->scale + args->offset), low,
                   high);
    case VALUE_AND_INDEX: indices[at.z] = position;  // falls through
    case VALUE: return value_of(args, key_of(total));
    case INDEX: return position;
    case INDEX_OF_CHUNKS: {
      const uint in_chunk = indices[at.z + locate(&args->reduced, position).y];
      const uint chunk = split(&position, args->chunks);
      return position * args->axis_elements + chunk * args->chunk_elements + in_chunk;
    }
    default: return as_long(as_ulong(total) * as_ulong((long)args->scalar));
  }
}

INLINE void finish(const Reduce *args, Total total, global uchar *out, global uint *indices,
                   uint4 at) {
  const long value = finished(args, total, indices, at);
  if (args->out.size == 8)
    ELEMENTS(long, out)[at.y] = value;
  else
    write_one(out, args->out, at.y, (int)value);
}

#endif

INLINE uint4 positions_at(const Reduce *args, uint4 steps) {
  return args->along_rows ? 4 * steps + (uint4)(0, 1, 2, 3) : steps;
}

// The quad whose elements are `at`, and those that follow it `pitch` elements apart.
INLINE void load_batch(global const uchar *x, uint size, uint4 at, uint pitch, bool aligned,
                       uint4 *bytes) {
  if (aligned) {
    UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i) {
      bytes[i] = load_aligned(x, size, (at.x + i * pitch) / 4);
    }
  } else {
    UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i) bytes[i] = gather(x, size, at + i * pitch);
  }
}

#ifndef FLOAT_TOTALS
// The extremes of a member's f32 quads from `*step` on, while whole batches lie below `end`.
// Ranks are slow to compare, so it makes them only of the best keys. No float's key is INT_MIN.
INLINE Totals rank_floats(const Reduce *args, global const uchar *x, uint4 first, uint pitch,
                          bool aligned, uint *step, uint end) {
  const uint team = 1 << args->team_bits;
  int4 best = INT_MIN;
  uint4 best_steps = 0;
  while (*step + (LOADS_IN_FLIGHT - 1) * team < end) {
    uint4 bits[LOADS_IN_FLIGHT];
    load_batch(x, 4, first + *step * pitch, team * pitch, aligned, bits);
    UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i, *step += team) {
      const int4 next = keys(args, FLOAT, as_int4(bits[i]));
      best_steps = select(best_steps, (uint4)*step, next > best);
      best = max(best, next);
    }
  }
  return rank_by(best, positions_at(args, best_steps));
}
#endif

// One member's totals for the run of `length` results that starts at element `at` of x.
INLINE Totals accumulate(const Reduce *args, global const uchar *x, uint at, uint length,
                         uint member) {
  const uint team = 1 << args->team_bits, stride = args->reduced.axes[0].strides[0];
  const uint result_step = args->kept.steps[0];
  const bool aligned = args->along_rows
                           ? is_aligned_quad(at, stride, 4)
                           : is_aligned_quad(at, result_step, length) && stride % 4 == 0;
  Totals totals = (Totals)neutral(args->fold);
  uint step = member;

  const uint4 first =
      args->along_rows ? run_offsets(at, stride, 4) : run_offsets(at, result_step, length);
  if (args->reduced.rank <= 1 && args->type.size <= 4) {
    const uint whole_steps = args->along_rows ? args->count / 4 : args->count;
    const uint pitch = args->along_rows ? 4 * stride : stride;
#ifndef FLOAT_TOTALS
    if (args->type.kind == FLOAT && args->type.size == 4) {
      totals = rank_floats(args, x, first, pitch, aligned, &step, whole_steps);
    }
#endif
    while (step + (LOADS_IN_FLIGHT - 1) * team < whole_steps) {
      uint4 bytes[LOADS_IN_FLIGHT];
      load_batch(x, args->type.size, first + step * pitch, team * pitch, aligned, bytes);
#ifndef FLOAT_TOTALS
      if (args->fold == SUM && args->type.size <= 2) {  // widening once is much cheaper
        int4 sums = 0;
        UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i) sums += decode(bytes[i], args->type);
        totals += convert_long4(sums);
        step += LOADS_IN_FLIGHT * team;
        continue;
      }
#endif
      UNROLL for (uint i = 0; i < LOADS_IN_FLIGHT; ++i, step += team) {
        const Totals next =
            terms(args, decode(bytes[i], args->type), positions_at(args, (uint4)step));
        totals = join(args->fold, totals, next);
      }
    }
  }

  const uint steps = args->along_rows ? (args->count + 3) / 4 : args->count;
  for (; step < steps; step += team) {
    const uint4 positions = positions_at(args, (uint4)step);
    const uint4 inside = min(positions, (uint4)(args->count - 1));
    uint4 from = args->along_rows ? (uint4)at : first;
    if (args->reduced.rank <= 1) {
      from += inside * stride;
    } else {
      from += (uint4)(locate(&args->reduced, inside.x).x, locate(&args->reduced, inside.y).x,
                      locate(&args->reduced, inside.z).x, locate(&args->reduced, inside.w).x);
    }
    const Totals next = gather_terms(args, x, from, positions);
    totals = join(args->fold, totals, keep(next, positions == inside, neutral(args->fold)));
  }
  return totals;
}

KERNEL reduce(global uchar *out, global uint *indices, global const uchar *x, const Reduce args) {
  local Totals shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Team team = find_team(args.team_bits, args.along_rows);
  const bool active = team.number < args.kept.count;
  const uint lane = lane_index(), width = args.along_rows ? 1 : 4;
  uint length;
  const uint4 at = locate_run(&args.kept, active ? team.number : 0, width, &length);

  Totals totals = (Totals)neutral(args.fold);
  if (active) totals = accumulate(&args, x, at.x, length, team.member);
  shared[lane] = totals;
  for (uint reach = team.size / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.member < reach) {
      shared[lane] = join(args.fold, shared[lane], shared[lane + reach * team.pitch]);
    }
  }
  if (active && team.member == 0) {
    totals = shared[lane];
    if (args.along_rows) {
      totals = join(args.fold, totals, totals.zwxy);
      totals = join(args.fold, totals, totals.yxwz);
    }
    for (uint i = 0; i < length; ++i, totals = totals.yzwx) {
      finish(&args, totals.x, out, indices, at + i * FOUR(args.kept.steps));
    }
  }
  leave_together();
}

#ifndef FLOAT_TOTALS

#define VECTOR_BYTES 16
#define VECTORS_IN_FLIGHT 8

// A member's sums of each byte of its vectors: `sums[i]` is for byte i of the four words.
INLINE void add_vectors(const Reduce *args, global const uchar *x, uint at, uint member,
                        uint4 *sums) {
  const uint team = 1 << args->team_bits, flip = args->type.kind == SIGNED ? 0x80808080 : 0;
  const uint steps = args->along_rows ? args->count / VECTOR_BYTES : args->count;
  const uint pitch = args->along_rows ? VECTOR_BYTES : args->reduced.axes[0].strides[0];
  for (uint first = member; first < steps; first += VECTORS_IN_FLIGHT * team) {
    uint4 vectors[VECTORS_IN_FLIGHT];
    UNROLL for (uint i = 0; i < VECTORS_IN_FLIGHT; ++i) {
      const uint step = min(first + i * team, steps - 1);  // a load under a branch would wait
      vectors[i] = load_aligned(x, 4, (at + step * pitch) / VECTOR_BYTES);
    }
    uint4 even = 0, odd = 0;  // two 16-bit sums to a word
    UNROLL for (uint i = 0; i < VECTORS_IN_FLIGHT; ++i) {
      const uint wanted = first + i * team < steps ? 0x00ff00ff : 0;
      even += (vectors[i] ^ flip) & wanted;
      odd += ((vectors[i] ^ flip) >> 8) & wanted;
    }
    sums[0] += even & 0xffff;
    sums[1] += odd & 0xffff;
    sums[2] += even >> 16;
    sums[3] += odd >> 16;
  }
}

// `reduce` for sums of fewer than 2^24 bytes, with aligned vectors in place of quads. Signed bytes
// are summed with 128 added to each.
KERNEL sum_bytes(global uchar *out, global uint *indices, global const uchar *x,
                 const Reduce args) {
  local uint shared[VECTOR_BYTES][GROUP_SIZE + 1];  // the spare column avoids bank conflicts
  if (group_index() >= args.groups) return;
  const Team team = find_team(args.team_bits, args.along_rows);
  const bool active = team.number < args.kept.count;
  const uint lane = lane_index(), width = args.along_rows ? 1 : VECTOR_BYTES;
  uint length;
  const uint4 at = locate_run(&args.kept, active ? team.number : 0, width, &length);

  uint4 sums[4] = {(uint4)0, (uint4)0, (uint4)0, (uint4)0};
  if (active) add_vectors(&args, x, at.x, team.member, sums);
  if (args.along_rows) {
    const uint4 words = sums[0] + sums[1] + sums[2] + sums[3];
    shared[0][lane] = words.x + words.y + words.z + words.w;
  } else {
    UNROLL for (uint i = 0; i < 4; ++i) {
      shared[i][lane] = sums[i].x;
      shared[i + 4][lane] = sums[i].y;
      shared[i + 8][lane] = sums[i].z;
      shared[i + 12][lane] = sums[i].w;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint leader = lane - team.member * team.pitch;
  const long added = args.type.kind == SIGNED ? 128L * args.count : 0;
  for (uint i = team.member; active && i < length; i += team.size) {
    uint total = 0;
    for (uint member = 0; member < team.size; ++member) {
      total += shared[i][leader + member * team.pitch];
    }
    finish(&args, total - added, out, indices, at + i * FOUR(args.kept.steps));
  }
  leave_together();
}

#endif
