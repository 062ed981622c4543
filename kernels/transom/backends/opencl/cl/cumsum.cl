// Running sums along a dense [outer, length, inner] tensor; ops/reduce/cumsum.py has their order.
//
// A work-item adds up one piece of a line: a run of terms, a block of runs' totals, or all the
// blocks' totals. The host names the types In, In4, Total and Total4, and TO_TOTAL4.

#include "common.cl"

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// GENERATED

#define BATCH 4  // quads whose loads are in flight together

typedef struct {
  uint groups;
  uint count;
  uint length;
  uint piece;
  Divisor pieces;  // of a line
  Divisor inner;
  uint x_offset;
  uint out_offset;
  uint exclusive;
  uint reverse;
  uint has_out;
  uint has_totals;
  uint has_runs;  // the sums before each piece within its block
  uint blocks;    // how many sums before a block each line has, if any
  uint runs_per_block;
} Scan;

INLINE Total4 load_quad(global const In *x, uint at, uint stride, uint present) {
  if (stride == 1 && present >= 4 && at % 4 == 0) return TO_TOTAL4(((global const In4 *)x)[at / 4]);
  const uint4 from = at + min((uint4)(0, 1, 2, 3), (uint4)(present - 1)) * stride;
  const In4 terms = (In4)(x[from.x], x[from.y], x[from.z], x[from.w]);
  return TO_TOTAL4((In4)(terms.x, (In)(present > 1 ? terms.y : 0), (In)(present > 2 ? terms.z : 0),
                         (In)(present > 3 ? terms.w : 0)));
}

INLINE void store_quad(global Total *out, uint at, uint stride, uint present, Total4 sums) {
  if (stride == 1 && present >= 4 && at % 4 == 0) {
    ((global Total4 *)out)[at / 4] = sums;
    return;
  }
  out[at] = sums.x;
  if (present > 1) out[at + stride] = sums.y;
  if (present > 2) out[at + 2 * stride] = sums.z;
  if (present > 3) out[at + 3 * stride] = sums.w;
}

// Adds four terms to `*sum`, and gives what it is before or after each.
INLINE Total4 advance(const Scan *args, Total *sum, Total4 terms) {
  if (args->reverse) terms = terms.wzyx;
  const Total a = *sum + terms.x, b = a + terms.y, c = b + terms.z, d = c + terms.w;
  const Total4 sums = args->exclusive ? (Total4)(*sum, a, b, c) : (Total4)(a, b, c, d);
  *sum = d;
  return args->reverse ? sums.wzyx : sums;
}

KERNEL cumsum(global Total *out, global Total *totals, global const In *x, global const Total *runs,
              global const Total *blocks, const Scan args) {
  const uint item = item_index(), stride = args.inner.value;
  if (item >= args.count) return;
  uint outer = item;
  const uint inner = split(&outer, args.inner), piece = split(&outer, args.pieces);
  const uint first = (outer * args.length + piece * args.piece) * stride + inner;
  const uint length = min(args.piece, args.length - piece * args.piece), quads = (length + 3) / 4;
  const Total of_runs = args.has_runs ? runs[item] : 0;
  const Total of_blocks =
      args.blocks ? blocks[(outer * args.blocks + piece / args.runs_per_block) * stride + inner]
                  : 0;

  Total sum = 0;
  for (uint done = 0; done < quads; done += BATCH) {
    uint starts[BATCH];
    Total4 terms[BATCH];
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      const uint nth = min(done + i, quads - 1);
      starts[i] = 4 * (args.reverse ? quads - 1 - nth : nth);
      terms[i] =
          load_quad(x, args.x_offset + first + starts[i] * stride, stride, length - starts[i]);
    }
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      if (done + i >= quads) continue;
      const Total4 sums = of_blocks + (of_runs + advance(&args, &sum, terms[i]));
      const uint at = args.out_offset + first + starts[i] * stride;
      if (args.has_out) store_quad(out, at, stride, length - starts[i], sums);
    }
  }
  if (args.has_totals) totals[item] = sum;
}
