// What the reduction kernels share: their arguments, and how totals are made, joined and finished.
// FLOAT_TOTALS selects those of float sums and products; the others are integers or extremes.

#include "arithmetic.cl"
#include "quads.cl"
#include "team.cl"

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

#define REDUCE_PARAMETERS \
  global uchar *out, global uint *indices, global const uchar *x, const Reduce args
