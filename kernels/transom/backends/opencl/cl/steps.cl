// The steps of a recurrence, as ops/recurrent/cell.py defines them. A group takes one row, whose
// registers are in global memory and have slack for a last vector. Offsets into a row are in bytes.
// The host defines WEIGHT, the matrices' type, and whether that is one of the FLOATS or HALVES.

#include "expr.cl"
#include "orders.cl"

// GENERATED

#if FLOATS
typedef uint Hidden;
#else
typedef uchar Hidden;
#endif

typedef enum { FORMULA, PRODUCT, FLOAT_SUM, INTEGER_SUM } StageKind;

typedef struct {
  uint offset;
  uint length;
} Register;

typedef struct {
  StageKind kind;
  uint number;  // of the formula, or of the matrix
  Register out;
  Register inputs[4];
  int zero_points[2];  // the vector's and the matrix's
  uint table;
  Parameters parameters;
} Stage;

typedef struct {
  uint groups;
  uint steps;
  int first;
  uint reverse;
  Divisor batch;
  uint row_bytes;
  uint stages;
  uint length;
  Register projected;
  Register hidden;
  uint projected_offset;
  uint out_offset;
  uint blank;
} Steps;

#define VALUES(T, register_) ((global T *)(row + (register_).offset))
#define INPUT(T, index) vload4(at, VALUES(T, stage->inputs[index]))
#define OUTPUT(T, result) vstore4(result, at, VALUES(T, stage->out))

INLINE void apply(global uchar *row, global const Stage *stage, global const uchar *tables,
                  uint at) {
  const Parameters own = stage->parameters, *parameters = &own;
  global const uchar *table = tables + stage->table;
  switch (stage->number) { CASES }
}

// The matrix is transposed, and its rows are whole vectors.
INLINE void multiply(global uchar *row, global const Stage *stage, global const WEIGHT *matrix,
                     uint at) {
  const uint depth = stage->inputs[0].length, pitch = (stage->out.length + 3) / 4;
#if FLOATS
  global const float *x = VALUES(float, stage->inputs[0]);
  float4 total = 0.0f;
  for (uint slab = 0; slab < depth; slab += SLAB) {
    float4 sums = 0.0f;
    const uint end = min(slab + SLAB, depth);
#pragma unroll 8
    for (uint k = slab; k < end; ++k) {
#if HALVES
      const float4 weights = vloada_half4(k * pitch + at, matrix);
#else
      const float4 weights = ((global const float4 *)matrix)[k * pitch + at];
#endif
      sums = fma((float4)x[k], weights, sums);
    }
    total += sums;
  }
  OUTPUT(float, total);
#else
  global const WEIGHT *x = VALUES(WEIGHT, stage->inputs[0]);
  const int x_zero = stage->zero_points[0], weight_zero = stage->zero_points[1];
  int4 total = 0;
#pragma unroll 8
  for (uint k = 0; k < depth; ++k) {
    total += (x[k] - x_zero) * (convert_int4(vload4(k * pitch + at, matrix)) - weight_zero);
  }
  OUTPUT(int, total);
#endif
}

// Every work-item that stores the sum also computes it, which needs no barrier.
#define SUM(T)                                                                    \
  {                                                                               \
    global const T *x = VALUES(T, stage->inputs[0]);                              \
    const uint length = stage->inputs[0].length;                                  \
    T partials[PARTIALS] = {0};                                                   \
    for (uint first = 0; first < length; first += PARTIALS) {                     \
      UNROLL for (uint i = 0; i < PARTIALS; ++i) partials[i] +=                   \
          first + i < length ? x[first + i] : 0;                                  \
    }                                                                             \
    UNROLL for (uint width = PARTIALS / 2; width; width /= 2) {                   \
      UNROLL for (uint i = 0; i < width; ++i) partials[i] += partials[i + width]; \
    }                                                                             \
    OUTPUT(T, (T##4)partials[0]);                                                 \
  }

KERNEL steps(global Hidden *out, global uchar *rows, global const uint *projected,
             global const Stage *stages, global const uchar *tables, global const WEIGHT *matrix0,
             global const WEIGHT *matrix1, const Steps args) {
  if (group_index() >= args.groups) return;
  global uchar *row = rows + group_index() * args.row_bytes;
  uint caller = group_index();
  const uint number = split(&caller, args.batch);
  const int length = *(global const int *)(row + args.length);

  for (uint count = 0; count < args.steps; ++count) {
    const uint step = args.reverse ? args.steps - 1 - count : count;
    const uint place = (caller * args.steps + step) * args.batch.value + number;
    const bool is_active = args.first + (int)step < length;
    for (uint i = lane_index(); i < args.projected.length; i += GROUP_SIZE) {
      VALUES(uint, args.projected)
      [i] = projected[args.projected_offset + place * args.projected.length + i];
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    for (uint index = 0; index < args.stages; ++index) {
      global const Stage *stage = stages + index;
      const uint end = is_active ? stage->out.length : 0;
      for (uint at = lane_index(); 4 * at < end; at += GROUP_SIZE) {
        if (stage->kind == FORMULA) apply(row, stage, tables, at);
        if (stage->kind == PRODUCT) multiply(row, stage, stage->number ? matrix1 : matrix0, at);
        if (stage->kind == FLOAT_SUM) SUM(float);
        if (stage->kind == INTEGER_SUM) SUM(int);
      }
      barrier(CLK_GLOBAL_MEM_FENCE);
    }
    for (uint i = lane_index(); i < args.hidden.length; i += GROUP_SIZE) {
      out[args.out_offset + place * args.hidden.length + i] =
          is_active ? VALUES(Hidden, args.hidden)[i] : (Hidden)args.blank;
    }
  }
  leave_together();
}
