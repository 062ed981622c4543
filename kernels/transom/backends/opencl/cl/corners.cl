// fast_score, harris_score and suppress_non_maxima.

#include "detectors.cl"
#include "scores.cl"

typedef struct {
  uint groups;
  Surroundings all;
  Type type;
  int threshold;
} Fast;

// For each pixel of the ring, the least of the run of nine that starts there.
INLINE short16 runs_of_nine(short16 ring) {
  short16 runs = min(ring, ring.s123456789abcdef0);
  runs = min(runs, runs.s23456789abcdef01);
  runs = min(runs, runs.s456789abcdef0123);
  return min(runs, ring.s89abcdef01234567);
}

KERNEL fast_score(global uchar *out, global const uchar *x, const Fast args) {
  if (item_index() >= args.all.count) return;
  const Place at = find_place(&args.all, 1);
  int score = 0;
  if (at.is_inner) {
    const int w = args.all.columns.length;
    global const uchar *p = x + args.all.offsets[0] + cell_at(&args.all, at, 3, 3);
    const short16 ring =
        (short16)(p[3], p[w + 3], p[2 * w + 2], p[3 * w + 1], p[3 * w], p[3 * w - 1], p[2 * w - 2],
                  p[w - 3], p[-3], p[-w - 3], p[-2 * w - 2], p[-3 * w - 1], p[-3 * w], p[1 - 3 * w],
                  p[2 - 2 * w], p[3 - w]) -
        (short16)(p[0]);
    const short16 runs = max(runs_of_nine(ring), runs_of_nine(-ring));
    const short4 best = max(max(runs.s0123, runs.s4567), max(runs.s89ab, runs.scdef));
    score = max(max(best.x, best.y), max(best.z, best.w)) - 1;
  }
  out[at.out] = score < args.threshold ? 0 : score;
}

typedef struct {
  uint groups;
  Surroundings all;
  Type type;
  uint rows;  // for each work-item, whose sums slide down them
  float scale;
  float k;
} Harris;

INLINE long4 row_products(const Harris *args, Place at, int down, global const short *gx,
                          global const short *gy) {
  long4 sums = 0;
  for (uint across = 0; across < args->all.size; ++across) {
    const int2 g = gradient_at(&args->all, at, down, across, gx, gy, args->type.size);
    sums += (long4)((long)g.x * g.x, (long)g.x * g.y, (long)g.y * g.y, 0);
  }
  return sums;
}

KERNEL harris_response(global float *out, global const short *gx, global const short *gy,
                       const Harris args) {
  if (item_index() >= args.all.count) return;
  const Place at = find_place(&args.all, args.rows);
  const int block = args.all.size, rows = min(args.rows, args.all.rows.outputs - at.row);
  long4 sums = 0;
  for (int row = 1 - block; row < rows; ++row) {
    sums += row_products(&args, at, row + block - 1, gx, gy);
    if (row < 0) continue;
    const float a = sums.x * args.scale, b = sums.y * args.scale, c = sums.z * args.scale;
    out[at.out + row * args.all.columns.outputs] = (a * c - b * b) - args.k * ((a + c) * (a + c));
    sums -= row_products(&args, at, row, gx, gy);
  }
}

typedef struct {
  uint groups;
  Surroundings all;
  Type type;
  uint ties_before;
  uint ties_after;
} Maxima;

KERNEL suppress_non_maxima(global uchar *out, global const uchar *x, const Maxima args) {
  if (item_index() >= args.all.count) return;
  const Place at = find_place(&args.all, 1);
  const uint offset = args.all.offsets[0], centre = offset + cell_at(&args.all, at, 1, 1);
  const int own = key_at(x, args.type, centre, INT_MIN);
  bool stays = at.is_inner;
  UNROLL for (int cell = 0; cell < 9; ++cell) {
    if (cell == 4 || !stays) continue;
    const int other =
        is_blank(&args.all, at, cell / 3, cell % 3)
            ? 0
            : key_at(x, args.type, offset + cell_at(&args.all, at, cell / 3, cell % 3), INT_MAX);
    stays = own > other || (own == other && (cell < 4 ? args.ties_before : args.ties_after));
  }
  store_bits(out, args.type.size, at.out, stays ? load_bits(x, args.type.size, centre) : 0);
}
