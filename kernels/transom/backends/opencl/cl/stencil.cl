// The stencil driver: a fold of each footprint, and a formula of its total. See
// ops/vision/stencil.py. The host writes the vector type `Total`, `identity`, `fold` and the
// macros.

#include "borders.cl"
#include "expr.cl"
#include "images.cl"
#include "team.cl"

typedef struct {
  uint groups;
  Images images;
  Slide depth;
  Type out_type;
  Border border;
  uint team_bits;
  uint across_bits;  // of those, how many spread the team along a row of the footprint
  Parameters parameters;
} Stencil;

// GENERATED

// No sum of floats overflows at this scale.
#define SAFE_SCALE 0x1p-64f

// The start and stop of an output's footprint, within the image or within the padded image.
INLINE int2 span(Slide slide, uint output, bool padded) {
  const int start = as_int(tap_index(slide, output, 0));
  const long stop = min((long)start + slide.size, (long)slide.length + (padded ? slide.after : 0));
  return (int2)(padded ? start : max(start, 0), (int)stop);
}

// Starts and stops. The slices are numbers of x's images.
typedef struct {
  int2 slices;
  int2 rows;
  int2 columns;
} Footprint;

INLINE Footprint footprint_of(const Stencil *args, Cell cell, bool padded) {
  uint volume = cell.image;
  const int2 slices = span(args->depth, split(&volume, args->depth.outputs), padded);
  const Footprint footprint = {slices + (int)(volume * args->depth.length),
                               span(args->images.rows, cell.y, padded),
                               span(args->images.columns, cell.x, padded)};
  return footprint;
}

INLINE long size_of(Footprint f) {
  return (long)(f.slices.y - f.slices.x) * (f.rows.y - f.rows.x) * (f.columns.y - f.columns.x);
}

INLINE uint source(Border border, int at, uint length) {
  return FOLDS_PADDING ? border_source(border, at, length) : at;
}

INLINE Total read_cell(const Stencil *args, global const uchar *input, Cell cell, int y, int x) {
  const Images *images = &args->images;
  return TO_TOTAL(read_pixel(images, input, cell, source(args->border, y, images->rows.length),
                             source(args->border, x, images->columns.length)));
}

#if SUMS_FLOATS

INLINE Total sum_column(const Stencil *args, global const uchar *input, Cell cell, Footprint f,
                        int x, float scale) {
  Total sum = 0.0f;
  for (cell.image = f.slices.x; cell.image < f.slices.y; ++cell.image) {
#pragma unroll 4
    for (int y = f.rows.x; y < f.rows.y; ++y) sum += read_cell(args, input, cell, y, x) * scale;
  }
  return sum;
}

// Members sum a column each, and the first adds those in order. Only its result counts.
INLINE Total fold_footprint(const Stencil *args, global const uchar *input, Cell cell, Footprint f,
                            Team team, local Total *shared) {
  const Slide slide = args->images.columns;
  const uint widest = FOLDS_PADDING ? slide.size : min(slide.size, slide.length);
  const uint width = f.columns.y - f.columns.x, lane = lane_index();
  Total total = 0.0f;
  for (uint done = 0; done < widest; done += team.size) {
    const uint x = done + team.member;
    shared[lane] = x < width ? sum_column(args, input, cell, f, f.columns.x + x, 1.0f) : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.member == 0) {
      for (uint member = 0; member < team.size; ++member)
        total += shared[lane + member * team.pitch];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  return total;
}

#else

// The team spreads over the footprint, since no order changes its total.
INLINE Total fold_footprint(const Stencil *args, global const uchar *input, Cell cell, Footprint f,
                            Team team, local Total *shared) {
  const uint across = 1 << args->across_bits, down = team.size >> args->across_bits;
  const uint height = f.rows.y - f.rows.x, width = f.columns.y - f.columns.x, lane = lane_index();
  Total total = identity();
  for (cell.image = f.slices.x; cell.image < f.slices.y; ++cell.image) {
    for (uint y = team.member >> args->across_bits; y < height; y += down) {
      for (uint x = team.member & (across - 1); x < width; x += across) {
        total = fold(total, read_cell(args, input, cell, f.rows.x + y, f.columns.x + x));
      }
    }
  }
  shared[lane] = total;
  for (uint reach = team.size / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.member < reach) shared[lane] = fold(shared[lane], shared[lane + reach * team.pitch]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return shared[lane];
}

#endif

// The results for the total of a footprint.
INLINE int4 finish(const Stencil *args, global const uchar *input, Cell cell, Footprint f,
                   Total total) {
  const Parameters *parameters = &args->parameters;
  const long folded = size_of(f);
  const long cells = args->border != CONSTANT ? folded : size_of(footprint_of(args, cell, true));
#if SUMS_FLOATS
  if (!all(isfinite(total))) {  // it may only have overflowed on the way
    Total scaled = 0;
    for (int x = f.columns.x; x < f.columns.y; ++x)
      scaled += sum_column(args, input, cell, f, x, SAFE_SCALE);
    const Total again = FORMULA(scaled, folded, cells - folded) * (1 / SAFE_SCALE);
    return FROM_RESULT(select(again, FORMULA(total, folded, cells - folded), isfinite(total)));
  }
#endif
  return FROM_RESULT(FORMULA(total, folded, cells - folded));
}

// A team shares each footprint.
KERNEL stencil(global uchar *out, global const uchar *input, const Stencil args) {
  local Total shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  const Images *images = &args.images;
  const Team team = find_team(args.team_bits, false);
  const Cell cell = find_cell(images, min(team.number, images->count - 1));
  const Footprint footprint = footprint_of(&args, cell, FOLDS_PADDING);
  const Total total = fold_footprint(&args, input, cell, footprint, team, shared);
  if (team.number < images->count && team.member == 0) {
    const int4 results = finish(&args, input, cell, footprint, total);
    write_run(out, args.out_type, cell.out, 1, cell.length, results);
  }
  leave_together();
}
