// What the reduction kernels share: their arguments, and how totals are made, joined and finished.
// FLOAT_TOTALS is the bits of a float sum or product. Without it, totals are integers or extremes.
//
// A team of work-items shares each run. Along rows, a run is one result and a step is four of its
// elements; otherwise a run is four neighbouring results and a step is one element of each.

#include "expr.cl"
#include "quads.cl"
#include "team.cl"

typedef enum { SUM, SUM_OF_HIGH_WORDS, SUM_OF_SQUARES, PRODUCT, SMALLEST, LARGEST } Fold;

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
  float scale;  // of the input, or the factor of a quantized mean
  float offset;
  Divisor chunks;
  uint chunk_elements;
  uint axis_elements;
  Runs kept;     // x, out, indices
  Walk reduced;  // x, indices
} Reduce;

// The results that a team computes: one along rows, else up to `width`, and none past the last.
typedef struct {
  uint4 at;
  uint length;
} Run;

INLINE Run find_run(const Reduce *args, Team team, uint width) {
  const bool exists = team.number < args->kept.count;
  uint length;
  const uint4 at =
      locate_run(&args->kept, exists ? team.number : 0, args->along_rows ? 1 : width, &length);
  return (Run){at, exists ? length : 0};
}

INLINE uint4 positions_at(const Reduce *args, uint4 steps) {
  return args->along_rows ? 4 * steps + (uint4)(0, 1, 2, 3) : steps;
}

INLINE long4 gather_longs(global const uchar *x, uint4 at) {
  global const long *longs = ELEMENTS(const long, x);
  return (long4)(longs[at.x], longs[at.y], longs[at.z], longs[at.w]);
}

INLINE long whole_count(const Reduce *args) {
  return upsample(args->whole_count[1], args->whole_count[0]);
}

#ifdef FLOAT_TOTALS

#include "summation.cl"

#if FLOAT_TOTALS == 64
#define TO_MASK convert_long4
#else
#define TO_MASK
#endif

INLINE Total neutral(Fold fold) { return fold == PRODUCT ? 1.0f : 0.0f; }
INLINE Totals join(Fold fold, Totals a, Totals b) { return combine(fold == PRODUCT, a, b); }
INLINE Totals raised(Fold fold, Totals reals) {
  return fold == SUM_OF_SQUARES ? reals * reals : reals;
}

INLINE Totals keep(Totals terms, int4 wanted, Total otherwise) {
  return select((Totals)otherwise, terms, TO_MASK(wanted));
}

#endif

#if FLOAT_TOTALS == 64

INLINE void finish(const Reduce *args, Total total, global uchar *out, global uint *indices,
                   uint4 at) {
  ELEMENTS(double, out)[at.y] = args->result == MEAN ? total / whole_count(args) : total;
}

#elif FLOAT_TOTALS == 32

INLINE void finish(const Reduce *args, Total total, global uchar *out, global uint *indices,
                   uint4 at) {
  if (args->result == MEAN) total = quotient(total, (float)whole_count(args));
  if (args->result == QUANTIZED_PRODUCT && isnan(total)) total = 0.0f;
  int value = as_int(total);
  if (args->out.kind != FLOAT) {
    value = place((int4)convert_int_sat(round(quotient(total, args->scale))), args->range).x;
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

INLINE int flipped_bits(const Reduce *args) {
  return (args->fold == SMALLEST ? -1 : 0) ^ (args->type.kind == UNSIGNED ? INT_MIN : 0);
}

// Every extreme becomes the largest key. A NaN beats all, and for an index the zeros tie.
INLINE int4 keys(const Reduce *args, Kind kind, int4 values) {
  const int flip = flipped_bits(args);
  if (kind != FLOAT) return values ^ flip;
  if (args->result != VALUE) values = unsigned_zeros(values);
  return select(ordered(values) ^ flip, (int4)INT_MAX, is_nan(values));
}

// Likewise for 64 bits, which leave no room for a position.
INLINE long4 long_keys(const Reduce *args, long4 values) {
  const long flip = flipped_bits(args);
  if (args->type.kind != FLOAT) return values ^ flip;
  return select(ordered_longs(values) ^ flip, (long4)LONG_MAX, are_nans(values));
}

INLINE long value_of(const Reduce *args, Total total) {
  const bool is_long = args->type.size == 8;
  const long value = (is_long ? total : key_of(total)) ^ flipped_bits(args);
  if (args->type.kind != FLOAT) return value;
  return is_long ? ordered_longs((long4)value).x : ordered((int4)(int)value).x;
}

INLINE Totals raised(Fold fold, Totals values) {
  return fold == SUM_OF_SQUARES ? join(PRODUCT, values, values) : values;
}

INLINE Totals terms(const Reduce *args, int4 values, uint4 positions) {
  if (args->fold >= SMALLEST) return rank_by(keys(args, args->type.kind, values), positions);
  const bool is_signed = args->type.kind == SIGNED;
  return raised(args->fold, is_signed ? convert_long4(values) : convert_long4(as_uint4(values)));
}

INLINE Totals gather_terms(const Reduce *args, global const uchar *x, uint4 at, uint4 positions) {
  if (args->type.size < 8) {
    return terms(args, decode(gather(x, args->type.size, at), args->type), positions);
  }
  const long4 values = gather_longs(x, at);
  if (args->fold >= SMALLEST) return long_keys(args, values);
  return args->fold == SUM_OF_HIGH_WORDS ? values >> 32 : raised(args->fold, values);
}

INLINE Totals keep(Totals terms, int4 wanted, Total otherwise) {
  return select((Totals)otherwise, terms, convert_long4(wanted));
}

// The bits of the float nearest to total / count, by long division.
INLINE long float_mean(long total, ulong count, uint size) {
  if (total == 0) return 0;
  int places = clz(abs(total));
  const ulong top = abs(total) << places;
  ulong quotient = top / count, rest = top - quotient * count;
  while (quotient >> (size == 8 ? 55 : 26) == 0) {
    const int step = min(clz(quotient), clz(count));
    const ulong digits = (rest << step) / count;
    quotient = quotient << step | digits;
    rest = (rest << step) - digits * count;
    places += step;
  }
  quotient |= rest != 0;  // breaks what would look like a tie
#ifdef cl_khr_fp64
  if (size == 8) return as_long(ldexp(convert_double(quotient), -places)) | (total & LONG_MIN);
#endif
  return as_int(ldexp(convert_float(quotient), -places)) | (total < 0 ? INT_MIN : 0);
}

INLINE long finished(const Reduce *args, Total total, global uint *indices, uint4 at) {
  const long count = whole_count(args);
  const bool to_float = args->out.kind == FLOAT;
  const long low = args->range.low, high = args->range.high;
  uint position = position_of(total);
  switch (args->result) {
    case MEAN: return to_float ? float_mean(total, count, args->out.size) : total / count;
    case QUANTIZED_SUM:
      total -= count * args->range.zero_point;
      if (to_float) return as_int(convert_float(total) * args->scale);
      return clamp(total + args->range.zero_point, low, high);
    case QUANTIZED_MEAN:
      return clamp(convert_long_sat_rte(convert_float(total) * args->scale + args->offset), low,
                   high);
    case VALUE_AND_INDEX: indices[at.z] = position;  // falls through
    case VALUE: return value_of(args, total);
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

#define REDUCE_PARAMETERS \
  global uchar *out, global uint *indices, global const uchar *x, const Reduce args
