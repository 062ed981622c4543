// filter2d, blur, sobel and rank_filter. See ops/vision/linear_filters.py and rank_filter.py.

#include "arithmetic.cl"
#include "expr.cl"
#include "neighbourhoods.cl"

typedef enum { NEAREST_EVEN, RECIPROCAL, FLOOR } Rounding;
typedef enum { SUM, MIN, MAX, MEDIAN } Op;

typedef struct {
  uint groups;
  Neighbourhoods n;
  Op op;
  Type cells_type;  // of the weights or the mask
  uint cells_offset;
  uint sums_floats;
  uint group;    // a box of floats sums so many cells first,
  uint grouped;  // and has this many in such groups
  Rounding rounding;
  uint divisor;
  uint bias;
  float reciprocal;
  int low;  // of an integer result
  int high;
  int of_no_cells;
} Filter;

INLINE int4 divide_integers(const Filter *args, int4 sums) {
  const uint divisor = args->divisor;
  if (divisor == 1) return sums;
  if (args->rounding == FLOOR) return as_int4((as_uint4(sums) + args->bias) / divisor);
  if (args->rounding == RECIPROCAL) return convert_int4(convert_float4(sums) * args->reciprocal);
  const uint4 whole = abs(sums) / divisor, rest = abs(sums) - whole * divisor;
  const int4 size = as_int4(whole + ((divisor - 2 * rest - (whole & 1)) >> 31));
  return select(size, -size, sums < 0);
}

INLINE int4 finish_integers(const Filter *args, int4 sums) {
  return within(divide_integers(args, sums), args->low, args->high);
}

INLINE int4 finish_floats(const Filter *args, float4 sums) {
  if (args->divisor > 1) {
    const float by = convert_float(args->divisor);
    sums = (float4)(quotient(sums.x, by), quotient(sums.y, by), quotient(sums.z, by),
                    quotient(sums.w, by));
  }
  if (args->n.out_type.kind == FLOAT) return as_int4(sums);
  const float4 positive = select((float4)0, sums, sums > 0);
  return convert_int4_rte(fmin(positive, (float4)args->high));
}

INLINE float4 as_reals(int4 values, Type type) {
  return type.kind == FLOAT ? as_float4(values) : convert_float4(values);
}

// A weighted sum of each window.
KERNEL weigh(global uchar *out, global const uchar *input, global const uchar *weights,
             const Filter args) {
  const Neighbourhoods *n = &args.n;
  if (item_index() >= n->count) return;
  const Quad own = find_quad(n, item_index());
  int4 integers = 0;
  float4 floats = 0, of_group = 0;
  for (uint i = 0, at = args.cells_offset; i < n->rows.size; ++i) {
    for (uint j = 0; j < n->columns.size; ++j, ++at) {
      const int4 weight = read_one(weights, args.cells_type, at);
      const int4 cell = read_cell(n, input, own, i, j);
      if (!args.sums_floats) {
        integers = wrapping_add(integers, wrapping_multiply(cell, weight));
      } else if (i + j >= args.grouped) {
        floats = fma(as_reals(cell, n->type), as_reals(weight, args.cells_type), floats);
      } else {
        of_group += as_float4(cell);
        if ((i + j + 1) % args.group == 0) floats += of_group, of_group = 0;
      }
    }
  }
  write_results(n, out, own, 0, 0,
                args.sums_floats ? finish_floats(&args, floats) : finish_integers(&args, integers));
}

// Floats are ranked as integers in the same order.
INLINE int4 read_key(const Filter *args, global const uchar *input, Quad own, uint i, uint j) {
  const int4 cell = read_cell(&args->n, input, own, i, j);
  if (args->n.type.kind != FLOAT) return cell;
  return select(ordered(cell), (int4)(args->op == MIN ? INT_MIN : INT_MAX), is_nan(cell));
}

INLINE int4 from_key(const Filter *args, int4 key) {
  return args->n.type.kind == FLOAT ? ordered(key) : key;
}

INLINE int4 identity(Op op) { return op == SUM ? 0 : op == MIN ? INT_MAX : INT_MIN; }
INLINE int4 fold(Op op, int4 a, int4 b) {
  return op == SUM ? wrapping_add(a, b) : op == MIN ? min(a, b) : max(a, b);
}

#define LONGEST_RUN 16

// The sum, minimum or maximum of a run of windows along one axis, each of which is at least as long
// as the run. All have the cells in the middle, and each adds some before and some after those.
KERNEL fold_runs(global uchar *out, global const uchar *input, const Filter args) {
  const Neighbourhoods *n = &args.n;
  if (item_index() >= n->count) return;
  const Quad own = find_quad(n, item_index());
  const uint is_down = n->rows.size > 1, is_across = !is_down;
  const uint size = n->rows.size * n->columns.size, run = n->rows.run * n->columns.run;
#define CELL(at) read_key(&args, input, own, (at) * is_down, (at) * is_across)
  int4 starts[LONGEST_RUN], start = identity(args.op), end = start;
  for (int at = size - 1; at >= 0; --at) {
    start = fold(args.op, start, CELL(at));
    if (at < LONGEST_RUN) starts[at] = start;
  }
  for (uint at = 0; at < run; ++at) {
    if (at) end = fold(args.op, end, CELL(size - 1 + at));
    const int4 total = fold(args.op, starts[at], end);
    write_results(n, out, own, at * is_down, at * is_across,
                  args.op == SUM ? finish_integers(&args, total) : from_key(&args, total));
  }
}

// Any rank filter, cell by cell. A median is the largest number with at most half of the cells
// below it, found from its top bit down.
KERNEL rank_cells(global uchar *out, global const uchar *input, global const uchar *mask,
                  const Filter args) {
  const Neighbourhoods *n = &args.n;
  if (item_index() >= n->count) return;
  const Quad own = find_quad(n, item_index());
  const bool is_median = args.op == MEDIAN;
  int4 found = is_median && n->type.kind != FLOAT ? 0 : identity(args.op);
  int cells = 0;
  for (uint bit = is_median ? 1u << (8 * n->type.size - 1) : 1; bit; bit >>= 1) {
    const int4 candidate = found ^ as_int(bit);
    int4 below = 0;
    cells = 0;
    for (uint i = 0, at = args.cells_offset; i < n->rows.size; ++i) {
      for (uint j = 0; j < n->columns.size; ++j, ++at) {
        if (!mask[at]) continue;
        const int4 key = read_key(&args, input, own, i, j);
        ++cells;
        below += within(sub_sat(candidate, key), 0, 1);  // Oclgrind miscounts a comparison
        if (!is_median) found = fold(args.op, found, key);
      }
    }
    if (is_median) found = select(found, candidate, below <= cells / 2);
  }
  write_results(n, out, own, 0, 0, cells ? from_key(&args, found) : (int4)args.of_no_cells);
}

INLINE void exchange(int4 *low, int4 *high) {
  const int4 least = min(*low, *high);
  *high = max(*low, *high);
  *low = least;
}

// A network that holds two more than half of the cells. Neither their least nor their greatest
// can be the median, so it drops both for each cell that it takes in.
INLINE int4 median_of_square(const Filter *args, global const uchar *input, Quad own,
                             const int side) {
  const int cells = side * side, held = cells / 2 + 2;
  int4 keys[14];
  UNROLL for (int at = 0; at < held - 1; ++at) {
    keys[at + 1] = read_key(args, input, own, at / side, at % side);
  }
  UNROLL for (int left = held; left >= 3; --left) {
    const int next = cells + 2 - left;
    keys[0] = read_key(args, input, own, next / side, next % side);
    UNROLL for (int at = 0; at < left / 2; ++at) exchange(&keys[at], &keys[left - 1 - at]);
    UNROLL for (int at = 1; at < (left + 1) / 2; ++at) {
      exchange(&keys[0], &keys[at]);
      exchange(&keys[left - 1 - at], &keys[left - 1]);
    }
  }
  return keys[1];
}

KERNEL small_median(global uchar *out, global const uchar *input, const Filter args) {
  const Neighbourhoods *n = &args.n;
  if (item_index() >= n->count) return;
  const Quad own = find_quad(n, item_index());
  const int4 key = n->rows.size == 3 ? median_of_square(&args, input, own, 3)
                                     : median_of_square(&args, input, own, 5);
  write_results(n, out, own, 0, 0, from_key(&args, key));
}

// The median of bytes down a run of rows, after Huang: a histogram of each window gains a row and
// loses one, and the median moves from where it was.
KERNEL running_median(global uchar *out, global const uchar *input, const Filter args) {
  const Neighbourhoods *n = &args.n;
  if (item_index() >= n->count) return;
  const Quad own = find_quad(n, item_index());
  const uint height = n->rows.size, width = n->columns.size, rank = height * width / 2;
  const uint outputs = min(n->rows.run, n->rows.outputs - own.down * n->rows.run);
  ushort counts[4][256];
  int medians[4] = {0, 0, 0, 0}, below[4] = {0, 0, 0, 0};
  for (uint value = 0; value < 256; ++value) {
    UNROLL for (uint lane = 0; lane < 4; ++lane) counts[lane][value] = 0;
  }
  for (uint row = 0; row + 1 < outputs + height; ++row) {
    for (int change = row < height ? 1 : -1; change <= 1; change += 2) {
      for (uint j = 0; j < width; ++j) {
        int cells[4];
        vstore4(read_cell(n, input, own, change > 0 ? row : row - height, j), 0, cells);
        UNROLL for (uint lane = 0; lane < 4; ++lane) {
          counts[lane][cells[lane]] += change;
          below[lane] += cells[lane] < medians[lane] ? change : 0;
        }
      }
    }
    if (row + 1 < height) continue;
    UNROLL for (uint lane = 0; lane < 4; ++lane) {
      while (below[lane] > rank) below[lane] -= counts[lane][--medians[lane]];
      while (below[lane] + counts[lane][medians[lane]] <= rank)
        below[lane] += counts[lane][medians[lane]++];
    }
    write_results(n, out, own, row + 1 - height, 0, vload4(0, medians));
  }
}
