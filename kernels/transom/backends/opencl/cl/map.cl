// The map driver: a formula of up to four inputs, in any layout. A work-item takes a run of WIDTH
// elements. The host writes `formula`, and a BODY that loads its inputs and stores its result.

#include "expr.cl"

typedef struct {
  uint groups;
  Parameters parameters;
  Runs runs;       // the output and the first three inputs
  Runs last_runs;  // the fourth input
} Map;

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define VECTOR(T) JOIN(T, WIDTH)
#define IS_WHOLE_VECTOR(at, step) ((step) == 1 && length == WIDTH && (at) % WIDTH == 0)

// A short run repeats its last element, so that nothing past it is read. The branches meet in
// `Words`, of the vector's size, since a GPU would give each byte a register of its own.
#define LOAD(T, Words, name, buffer, at, step)                                      \
  Words name##_words;                                                               \
  if (IS_WHOLE_VECTOR(at, step)) {                                                  \
    name##_words = ((global const Words *)buffer)[(at) / WIDTH];                    \
  } else if ((step) == 0) {                                                         \
    name##_words = as_##Words((VECTOR(T))(((global const T *)buffer)[at]));         \
  } else {                                                                          \
    T elements[WIDTH];                                                              \
    UNROLL for (uint i = 0; i < WIDTH; ++i) {                                       \
      elements[i] = ((global const T *)buffer)[(at) + min(i, length - 1) * (step)]; \
    }                                                                               \
    name##_words = as_##Words(VECTOR(vload)(0, elements));                          \
  }                                                                                 \
  const VECTOR(T) name = JOIN(as_, VECTOR(T))(name##_words);

#define STORE(T, Words, values)                                           \
  if (IS_WHOLE_VECTOR(at.x, step.x)) {                                    \
    ((global Words *)out)[at.x / WIDTH] = as_##Words(values);             \
  } else {                                                                \
    T elements[WIDTH];                                                    \
    VECTOR(vstore)(values, 0, elements);                                  \
    UNROLL for (uint i = 0; i < WIDTH; ++i) {                             \
      if (i < length) ((global T *)out)[at.x + i * step.x] = elements[i]; \
    }                                                                     \
  }

// Without cl_khr_fp16 no variable may be a half. Bytes stand in, since they alone may alias one.
typedef union {
  VECTOR(ushort) bits;
  uchar bytes[2 * WIDTH];
} Halves;

INLINE VECTOR(float) from_halves(VECTOR(ushort) bits) {
  const Halves halves = {bits};
  return VECTOR(vload_half)(0, (const half *)halves.bytes);
}

INLINE VECTOR(ushort) to_halves(VECTOR(float) values) {
  Halves halves;
  JOIN(VECTOR(vstore_half), _rte)(values, 0, (half *)halves.bytes);
  return halves.bits;
}

// GENERATED

KERNEL map(global uchar *out, global const uchar *in0, global const uchar *in1,
           global const uchar *in2, global const uchar *in3, global const uchar *table,
           global uint *fault, const Map args) {
  if (item_index() >= args.runs.count) return;
  uint length;
  const uint4 at = locate_run(&args.runs, item_index(), WIDTH, &length);
  const uint4 step = FOUR(args.runs.steps);
  const Parameters *parameters = &args.parameters;
  BODY
}
