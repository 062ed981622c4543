// The integral image of dense images, in bands of rows that are independent once each knows the
// column sums above it: `sum_bands`, then `scan_bands`, then `integrate`. The host defines the
// type `Sum`, and `Sums` for four of them.

#include "quads.cl"

#define BAND_ROWS 16
#define SEGMENT_LENGTH 16
#define SEGMENTS (GROUP_SIZE / SEGMENT_LENGTH)

typedef struct {
  uint groups;
  uint height;
  uint width;
  Divisor bands;
  uint quad_count;
  Divisor quads;   // in a row
  Divisor strips;  // of SEGMENT_LENGTH columns
  uint carried;    // whether `tops` is in use; a lone band starts from zero
  uint earlier_bands;
  uint x_offset;
  uint above_offset;
  uint out_offset;
} Integral;

INLINE Sums load_sums(global const Sum *sums, uint at, uint step, uint length) {
  if (is_aligned_quad(at, step, length)) return ELEMENTS(const Sums, sums)[at / 4];
  const uint4 places = run_offsets(at, step, length);
  return (Sums)(sums[places.x], sums[places.y], sums[places.z], sums[places.w]);
}

INLINE void store_sums(global Sum *sums, uint at, uint step, uint length, Sums values) {
  if (is_aligned_quad(at, step, length)) {
    ELEMENTS(Sums, sums)[at / 4] = values;
  } else {
    sums[at] = values.x;
    if (length > 1) sums[at + step] = values.y;
    if (length > 2) sums[at + 2 * step] = values.z;
    if (length > 3) sums[at + 3 * step] = values.w;
  }
}

// Four columns of a band, a word per row. Rows past the image repeat its last.
INLINE void load_band(const Integral *args, global const uchar *x, uint first, uint rows,
                      uint length, uint *pixels) {
  first += args->x_offset;
  if (is_aligned_quad(first | args->width, 1, length)) {
    UNROLL for (uint row = 0; row < BAND_ROWS; ++row) {
      pixels[row] = load_aligned(x, 1, (first + min(row, rows - 1) * args->width) / 4).x;
    }
  } else {
    UNROLL for (uint row = 0; row < BAND_ROWS; ++row) {
      const uint at = first + min(row, rows - 1) * args->width;
      pixels[row] = gather(x, 1, run_offsets(at, 1, length)).x;
    }
  }
}

INLINE uint4 widen(uint pixels) { return convert_uint4(as_uchar4(pixels)); }
INLINE Sums as_sums(uint4 four) {
  return (Sums)((Sum)four.x, (Sum)four.y, (Sum)four.z, (Sum)four.w);
}

// The first pixel of a band, counting bands over all images, and how many rows it has.
INLINE uint band_start(const Integral *args, uint band, uint *rows) {
  const uint top = split(&band, args->bands) * BAND_ROWS;
  *rows = min((uint)BAND_ROWS, args->height - top);
  return (band * args->height + top) * args->width;
}

// Each band's column sums.
KERNEL sum_bands(global Sum *tops, global const uchar *x, const Integral args) {
  uint band = item_index(), rows, pixels[BAND_ROWS];
  if (band >= args.quad_count) return;
  const uint column = split(&band, args.quads) * 4, length = min(4u, args.width - column);
  const uint first = band_start(&args, band, &rows);
  load_band(&args, x, first + column, rows, length, pixels);
  uint4 sums = 0;
  UNROLL for (uint row = 0; row < BAND_ROWS; ++row) sums += widen(row < rows ? pixels[row] : 0);
  store_sums(tops, band * args.width + column, 1, length, as_sums(sums));
}

// Replaces each band's sums by those of all above it. A column is shared by SEGMENTS work-items.
KERNEL scan_bands(global Sum *tops, global const long *above, const Integral args) {
  local Sum totals[SEGMENTS][SEGMENT_LENGTH];
  uint image = group_index();
  if (image >= args.groups) return;
  const uint segment = lane_index() / SEGMENT_LENGTH, slot = lane_index() % SEGMENT_LENGTH;
  const uint column = split(&image, args.strips) * SEGMENT_LENGTH + slot;
  const uint bands = args.bands.value, share = (bands + SEGMENTS - 1) / SEGMENTS;
  const uint first = segment * share;
  const uint stop = column < args.width ? min(first + share, bands) : 0;
  tops += image * bands * args.width;

  Sum sum = 0;
  for (uint band = first; band < stop; ++band) sum += tops[band * args.width + column];
  totals[segment][slot] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (first < stop) {
    sum = 0;
    above += args.above_offset + image * args.earlier_bands * args.width;
    for (uint band = 0; band < args.earlier_bands; ++band) {
      sum += (Sum)above[band * args.width + column];
    }
    for (uint earlier = 0; earlier < segment; ++earlier) sum += totals[earlier][slot];
    for (uint band = first; band < stop; band += 4) {  // four at once, to overlap the loads
      const uint at = band * args.width + column, length = min(4u, stop - band);
      const Sums own = load_sums(tops, at, args.width, length);
      const Sums before = sum + (Sums)((Sum)0, own.x, own.x + own.y, own.x + own.y + own.z);
      store_sums(tops, at, args.width, length, before);
      sum = before.w + own.w;
    }
  }
  leave_together();
}

// A group sweeps one band from left to right, GROUP_SIZE quads at a time. For the scan across
// its work-items, each takes one segment of one row: BAND_ROWS * SEGMENTS is GROUP_SIZE.
KERNEL integrate(global Sum *out, global const Sum *tops, global const uchar *x,
                 const Integral args) {
  local Sum sums[BAND_ROWS][SEGMENTS][SEGMENT_LENGTH + 1];  // padded against bank conflicts
  local Sum segment_sums[BAND_ROWS][SEGMENTS];
  local Sum segment_starts[BAND_ROWS][SEGMENTS];
  const uint band = group_index();
  if (band >= args.groups) return;
  const uint own_segment = lane_index() / SEGMENT_LENGTH, slot = lane_index() % SEGMENT_LENGTH;
  const uint scan_row = lane_index() / SEGMENTS, scan_segment = lane_index() % SEGMENTS;
  uint rows;
  Sum swept = 0;
  const uint first = band_start(&args, band, &rows);

  for (uint left = 0; left < args.width; left += 4 * GROUP_SIZE) {
    // What lies past the right edge is never stored and reaches nothing that is.
    const uint column = left + 4 * lane_index(), inside = min(column, args.width - 1);
    const uint length = min(4u, args.width - inside);
    uint pixels[BAND_ROWS];
    load_band(&args, x, first + inside, rows, length, pixels);
    Sums columns = args.carried ? load_sums(tops, band * args.width + inside, 1, length) : (Sums)0;

    Sum sum = columns.x + columns.y + columns.z + columns.w;
    UNROLL for (uint row = 0; row < BAND_ROWS; ++row) {
      const uint4 four = widen(pixels[row]);
      sum += four.x + four.y + four.z + four.w;
      sums[row][own_segment][slot] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    sum = 0;
    UNROLL for (uint i = 0; i < SEGMENT_LENGTH; ++i) {
      const Sum own = sums[scan_row][scan_segment][i];
      sums[scan_row][scan_segment][i] = sum;
      sum += own;
    }
    segment_sums[scan_row][scan_segment] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    UNROLL for (uint segment = 0; segment < SEGMENTS; ++segment) {
      if (segment == scan_segment) segment_starts[scan_row][scan_segment] = swept;
      swept += segment_sums[scan_row][segment];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    UNROLL for (uint row = 0; row < BAND_ROWS; ++row) {
      columns += as_sums(widen(pixels[row]));
      Sums result = columns;
      result.x += segment_starts[row][own_segment] + sums[row][own_segment][slot];
      result.y += result.x;
      result.z += result.y;
      result.w += result.z;
      if (row < rows && column < args.width) {
        const uint at = args.out_offset + first + row * args.width + column;
        store_sums(out, at, 1, length, result);
      }
    }
  }
  leave_together();
}
