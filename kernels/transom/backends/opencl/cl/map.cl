// Element-wise kernels. The operation and the types are arguments, the same for every work-item.

#include "arithmetic.cl"
#include "quads.cl"

typedef enum {
  // Those of `apply_narrow`.
  ADD,
  SUBTRACT,
  MULTIPLY,
  EXTREME,
  COMPARE,
  LOOK_UP,
  ADD_QUANTIZED,
  SUBTRACT_QUANTIZED,
  MULTIPLY_QUANTIZED,
  EXTREME_QUANTIZED,
  COMPARE_QUANTIZED,
  REQUANTIZE,
  RESCALE_STORED,
  // The rest.
  ADD_SATURATING,
  SUBTRACT_SATURATING,
  MULTIPLY_SATURATING,
  ADD_FLOAT,
  SUBTRACT_FLOAT,
  MULTIPLY_FLOAT,
  EXTREME_FLOAT,
  COMPARE_FLOAT,
  QUANTIZE,
  DEQUANTIZE,
  CLAMP,
  LEAKY_RELU,
  HARD_SIGMOID,
  HARD_SWISH,
  SIGMOID,
  TANH,
  OFFSET_CONTRIBUTION,
  OUTPUT_STAGE,
  CAST,
} Operation;

typedef struct {
  Type type;
  int zero_point;
  float scale;
  uint flip;  // `map_packed` makes signed bytes unsigned, and `zero_point` allows for that
} Operand;

// What a comparison gives for each outcome.
typedef struct {
  int below;
  int equal;
  int above;
  int unordered;
} Verdicts;

typedef struct {
  uint groups;
  Operation operation;
  uint reads_b;
  Operand a;
  Operand b;
  Type out;
  Range range;  // spans all 32 bits where a result wraps
  float alpha;  // for a quantized result, the factor before rounding
  float beta;   // and what is then added
  uint largest;
  uint saturates;
  int constant_term;
  Verdicts verdicts;
  Runs runs;  // out, a, b, c
} Map;

// Floats near this are whole numbers, and their bits count in ones. Going through it converts small
// numbers either way faster than a GPU's own instructions do, and rounds ties to even.
#define WHOLE_NUMBERS 0x1.8p23f

INLINE float4 centred(int4 stored, Operand operand) {
  return as_float4(stored + as_int(WHOLE_NUMBERS)) - (WHOLE_NUMBERS + (float)operand.zero_point);
}

INLINE float4 real(int4 stored, Operand operand) {
  return centred(stored, operand) * operand.scale;
}

INLINE int4 bounded(const Map *args, int4 values) {
  return within(values, args->range.low, args->range.high);
}

INLINE int4 quantized(const Map *args, float4 reals) {
  const float4 low = (float)args->range.low, high = (float)args->range.high;
  const float4 steps = fmin(fmax(reals * args->alpha + args->beta, low), high);
  return as_int4(steps + WHOLE_NUMBERS) - as_int(WHOLE_NUMBERS);
}

INLINE int4 verdict(const Map *args, int4 below, int4 equal, int4 above) {
  const Verdicts gives = args->verdicts;
  return (below & gives.below) | (equal & gives.equal) | (above & gives.above) |
         (~(below | equal | above) & gives.unordered);
}

INLINE int4 compare_floats(const Map *args, float4 a, float4 b) {
  return verdict(args, a<b, a == b, a> b);
}

INLINE int4 apply_narrow(const Map *args, Operation operation, int4 a, int4 b,
                         global const uchar *table) {
  switch (operation) {
    case ADD: return bounded(args, wrapping_add(a, b));
    case SUBTRACT: return bounded(args, wrapping_subtract(a, b));
    case MULTIPLY: return bounded(args, wrapping_multiply(a, b));
    case EXTREME: return args->largest ? max(a, b) : min(a, b);
    case COMPARE: {
      const int bias = args->a.type.kind == UNSIGNED ? INT_MIN : 0;
      return verdict(args, (a ^ bias) < (b ^ bias), a == b, (a ^ bias) > (b ^ bias));
    }
    case LOOK_UP: return as_int4(GATHER(uchar, table, a & 255));
    case ADD_QUANTIZED:
      return quantized(args, fma(centred(a, args->a), (float4)args->a.scale, real(b, args->b)));
    case SUBTRACT_QUANTIZED:
      return quantized(args, fma(-centred(b, args->b), (float4)args->b.scale, real(a, args->a)));
    case MULTIPLY_QUANTIZED: return quantized(args, real(a, args->a) * real(b, args->b));
    case EXTREME_QUANTIZED: {
      const float4 x = real(a, args->a), y = real(b, args->b);
      const float4 chosen = args->largest ? fmax(x, y) : fmin(x, y);
      return bounded(args, convert_int4_sat(floor(chosen * args->alpha + args->beta)));
    }
    case COMPARE_QUANTIZED: return compare_floats(args, real(a, args->a), real(b, args->b));
    case REQUANTIZE: return quantized(args, real(a, args->a));
    default: return quantized(args, convert_float4(a));
  }
}

// The last step of a cast from an integer. An upper bound is read as unsigned.
INLINE int4 from_whole(const Map *args, long4 whole) {
  if (args->out.kind == FLOAT) return as_int4(convert_float4(whole));
  const long low = args->range.low, high = (uint)args->range.high;
  if (args->saturates) whole = clamp(whole, (long4)low, (long4)high);
  return as_int4(convert_uint4(as_ulong4(whole)));
}

INLINE long4 to_whole(int4 values, Kind kind) {
  if (kind == FLOAT) {
    return convert_long4_sat(as_float4(select(values, (int4)0, is_nan(values))));
  }
  return kind == SIGNED ? convert_long4(values) : convert_long4(as_uint4(values));
}

INLINE float4 activate(const Map *args, float4 v) {
  switch (args->operation) {
    case CLAMP: return clamp_floats(v, args->alpha, args->beta);
    case LEAKY_RELU: return select(v * args->alpha, v, v > 0.0f);
    case HARD_SIGMOID: return clamp_floats(v * args->alpha + args->beta, 0.0f, 1.0f);
    case HARD_SWISH: return v * (clamp_floats(v + 3.0f, 0.0f, 6.0f) * 0x1.555556p-3f);
    case SIGMOID: return 1.0f / (1.0f + exp(-v));
    default: return tanh(v);
  }
}

// `c` is a table, or an s32 operand whose elements for this run are `c_at`.
INLINE int4 apply(const Map *args, int4 a, int4 b, global const uchar *c, uint4 c_at) {
  if (args->operation <= RESCALE_STORED) return apply_narrow(args, args->operation, a, b, c);
  const float4 x = as_float4(a), y = as_float4(b);
  const bool is_signed = args->out.kind == SIGNED;
  switch (args->operation) {
    case ADD_FLOAT: return as_int4(x + y);
    case SUBTRACT_FLOAT: return as_int4(x - y);
    case MULTIPLY_FLOAT: return as_int4(x * y);
    case EXTREME_FLOAT: return as_int4(extreme(x, y, args->largest));
    case COMPARE_FLOAT: return compare_floats(args, x, y);
    case ADD_SATURATING:
      return is_signed ? add_sat(a, b) : as_int4(add_sat(as_uint4(a), as_uint4(b)));
    case SUBTRACT_SATURATING:
      return is_signed ? sub_sat(a, b) : as_int4(sub_sat(as_uint4(a), as_uint4(b)));
    case MULTIPLY_SATURATING: return convert_int4_sat(convert_long4(a) * convert_long4(b));
    case QUANTIZE: {
      const int4 steps = convert_int4_sat_rte(x * args->alpha);
      return place(select(steps, (int4)0, is_nan(a)), args->range);
    }
    case DEQUANTIZE: return as_int4(args->reads_b ? centred(a, args->a) * y : real(a, args->a));
    case OFFSET_CONTRIBUTION: {
      const uint4 rows = as_uint4(b) * (uint)args->b.zero_point;
      const uint4 columns = GATHER(uint, c, c_at) * (uint)args->a.zero_point;
      return as_int4(as_uint4(a) - rows - columns + (uint)args->constant_term);
    }
    case OUTPUT_STAGE: {
      const int4 multipliers = as_int4(GATHER(uint, c, c_at));
      const int4 shifts = as_int4(GATHER(uint, c, c_at + 1));
      return place(rescale(add_sat(a, b), multipliers, shifts), args->range);
    }
    case CAST:
      if (args->a.type.kind == FLOAT && args->out.kind == FLOAT) return a;
      return from_whole(args, to_whole(a, args->a.type.kind));
    default: return as_int4(activate(args, x));
  }
}

#define MAP_PARAMETERS                                                                    \
  global uchar *out, global const uchar *a, global const uchar *b, global const uchar *c, \
      const Map args

// Four elements to a work-item, in any layout.
KERNEL map(MAP_PARAMETERS) {
  if (item_index() >= args.runs.count) return;
  uint length;
  const uint4 at = locate_run(&args.runs, item_index(), 4, &length), step = FOUR(args.runs.steps);
  const uint4 a_bytes = load_run(a, args.a.type.size, at.y, step.y, length);
  const uint4 b_bytes = args.reads_b ? load_run(b, args.b.type.size, at.z, step.z, length) : 0;
  const int4 results = apply(&args, decode(a_bytes, args.a.type), decode(b_bytes, args.b.type), c,
                             run_offsets(at.w, step.w, length));
  write_run(out, args.out, at.x, step.x, length, results);
}

INLINE uint apply_to_bytes(const Map *args, Operation operation, uint a, uint b,
                           global const uchar *table) {
  const int4 x = decode_bytes(a, UNSIGNED), y = decode_bytes(b, UNSIGNED);
  return pack_bytes(as_uint4(apply_narrow(args, operation, x, y, table)));
}

INLINE uint2 apply_to_shorts(const Map *args, uint2 a, uint2 b) {
  const int4 x = decode((uint4)(a, 0, 0), (Type){2, args->a.type.kind});
  const int4 y = decode((uint4)(b, 0, 0), (Type){2, args->b.type.kind});
  int4 sums = bounded(args, wrapping_add(x, y));
  if (args->operation == ADD_FLOAT) sums = as_int4(as_float4(x) + as_float4(y));
  if (args->operation == ADD_QUANTIZED) sums = apply_narrow(args, ADD_QUANTIZED, x, y, 0);
  return pack_shorts(encode(sums, (Type){2, args->out.kind}));
}

// Adds unsigned bytes in place, keeping each one's carry out of the next.
INLINE uint4 add_bytes(uint4 a, uint4 b, bool saturates) {
  const uint tops = 0x80808080;
  const uint4 sums = ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
  const uint4 carries = ((a & b) | ((a | b) & ~sums)) & tops;
  return sums | (carries >> 7) * (saturates ? 0xffu : 0u);
}

// `centred` for a word's bytes. A mask puts each among the bits of a float whose last place it
// then counts in, which takes fewer instructions than shifting it down.
INLINE float4 centred_bytes(uint word, Operand operand) {
  const float4 bases = (float4)(0x1p23f, 0x1p15f, 0x1p23f, 0x1p15f);
  const uint4 masks = (uint4)(0xff, 0xff00, 0xff, 0xff00);
  const uint4 bytes = (uint4)(word, word, word >> 16, word >> 16) & masks;
  return as_float4(bytes | as_uint4(bases)) - (bases + (float)operand.zero_point);
}

// Four floats rounded to even and saturated, as the bytes of a word.
INLINE uint round_to_bytes(float4 steps, Kind kind) {
#ifdef PTX_PACKING  // faster than what NVIDIA's compiler makes of the portable form
#define PACK(type)                                       \
  __asm__(                                               \
      "{ .reg .s32 x, y, z, w, upper;"                   \
      "cvt.rni.s32.f32 x, %1; cvt.rni.s32.f32 y, %2;"    \
      "cvt.rni.s32.f32 z, %3; cvt.rni.s32.f32 w, %4;"    \
      "cvt.pack.sat." type                               \
      ".s32.b32 upper, w, z, 0;"                         \
      "cvt.pack.sat." type ".s32.b32 %0, y, x, upper; }" \
      : "=r"(word)                                       \
      : "f"(steps.x), "f"(steps.y), "f"(steps.z), "f"(steps.w))
  uint word;
  if (kind == SIGNED)
    PACK("s8");
  else
    PACK("u8");
  return word;
#else
  if (kind == SIGNED) return as_uint(convert_char4_sat_rte(steps));
  return as_uint(convert_uchar4_sat_rte(steps));
#endif
}

// Arithmetic is the limit here, so a conversion, which a GPU runs beside it, beats `quantized`.
INLINE uint add_quantized_bytes(const Map *args, Kind kind, uint a, uint b) {
  const float4 addend = centred_bytes(b, args->b) * args->b.scale;
  const float4 sums = fma(centred_bytes(a, args->a), (float4)args->a.scale, addend);
  return round_to_bytes(sums * args->alpha + args->beta, kind);
}

INLINE uint4 add_quantized_chunk(const Map *args, Kind kind, uint4 a, uint4 b) {
  return (
      uint4)(add_quantized_bytes(args, kind, a.x, b.x), add_quantized_bytes(args, kind, a.y, b.y),
             add_quantized_bytes(args, kind, a.z, b.z), add_quantized_bytes(args, kind, a.w, b.w));
}

// With a constant operation, so that a work-item chooses only once.
#define EACH_WORD(operation)                                 \
  ((uint4)(apply_to_bytes(args, operation, a.x, b.x, table), \
           apply_to_bytes(args, operation, a.y, b.y, table), \
           apply_to_bytes(args, operation, a.z, b.z, table), \
           apply_to_bytes(args, operation, a.w, b.w, table)))

INLINE uint4 apply_to_chunk(const Map *args, uint4 a, uint4 b, global const uchar *table) {
  if (args->out.size == 2) {
    return (uint4)(apply_to_shorts(args, a.xy, b.xy), apply_to_shorts(args, a.zw, b.zw));
  }
  a ^= args->a.flip;
  b ^= args->b.flip;
  switch (args->operation) {
    case ADD: return add_bytes(a, b, args->range.high == UCHAR_MAX);
    case SUBTRACT: return EACH_WORD(SUBTRACT);
    case ADD_QUANTIZED:
      if (args->out.kind == SIGNED) return add_quantized_chunk(args, SIGNED, a, b);
      return add_quantized_chunk(args, UNSIGNED, a, b);
    case MULTIPLY_QUANTIZED: return EACH_WORD(MULTIPLY_QUANTIZED);
    case REQUANTIZE: return EACH_WORD(REQUANTIZE);
    default: return EACH_WORD(LOOK_UP);
  }
}

// The commonest operations on narrow types, where `map` would be held up by its own choices.
// A work-item takes 16 aligned bytes of each operand; `runs.rows` counts in those.
KERNEL map_packed(MAP_PARAMETERS) {
  if (item_index() >= args.runs.count) return;
  const uint4 at = locate(&args.runs.rows, item_index());
  const uint4 x = ELEMENTS(const uint4, a)[at.y];
  const uint4 y = args.reads_b ? ELEMENTS(const uint4, b)[at.z] : 0;
  ELEMENTS(uint4, out)[at.x] = apply_to_chunk(&args, x, y, c);
}

// A cast from or to s64, one element to a work-item.
KERNEL cast_wide(MAP_PARAMETERS) {
  if (item_index() >= args.runs.count) return;
  uint length;
  const uint4 at = locate_run(&args.runs, item_index(), 1, &length);
  if (args.out.size == 8) {
    ELEMENTS(long, out)[at.x] = to_whole((int4)read_one(a, args.a.type, at.y), args.a.type.kind).x;
  } else {
    const long whole = ELEMENTS(const long, a)[at.y];
    write_one(out, args.out, at.x, from_whole(&args, (long4)whole).x);
  }
}
