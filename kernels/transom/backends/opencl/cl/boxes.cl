// roi_align, roi_pool and crop_resize. See ops/vision/boxes.py and their definitions.

#include "regions.cl"

// From here on a float cannot tell every two pixels apart.
#define FAR 0x1p24f

typedef struct {
  float scale;
  uint cells;
  uint first_cell;
} BoxAxis;

typedef struct {
  uint groups;
  Regions regions;
  Strided boxes;
  Strided images;
  uint has_images;
  BoxAxis rows;
  BoxAxis columns;
  uint first;
  uint ignores_bad;
  Divisor share;
  uint own_images;
  float zero;
  // Each kernel reads its own.
  uint samples;
  uint aligned;
  uint disjoint;
  uint bilinear;
} Boxes;

#define BOX_PARAMETERS                                                                           \
  global uchar *out, global const uchar *x, global const float *boxes, global const int *images, \
      global uint *fault, const Boxes args

// A box along one axis, and the number of a work-item's cell in it.
typedef struct {
  float a;
  float b;
  float scale;
  float cells;
  float cell;
  int length;  // of the image
} Side;

typedef struct {
  Side rows;
  Side columns;
  uint image;
  bool is_good;
} Box;

INLINE Side side_of(BoxAxis axis, float2 ends, uint output, uint length) {
  const Side side = {ends.x, ends.y, axis.scale, axis.cells, axis.first_cell + output, length};
  return side;
}

INLINE Box read_box(const Boxes *args, global const float *boxes, global const int *images,
                    uint number, Cell cell) {
  const uint at = offset_of(&args->boxes, number, 0, 0, 0), step = args->boxes.strides[1];
  const float4 ends =
      (float4)(boxes[at], boxes[at + step], boxes[at + 2 * step], boxes[at + 3 * step]);
  const float2 scales = (float2)(args->columns.scale, args->rows.scale);
  const uint image = args->has_images ? images[offset_of(&args->images, number, 0, 0, 0)] : 0;
  const Box box = {side_of(args->rows, ends.yw, cell.row, args->regions.height),
                   side_of(args->columns, ends.xz, cell.column, args->regions.width),
                   QUOTIENT(uint, args->first + number, args->share) * args->own_images + image,
                   image < args->own_images && all(fabs(ends * scales.xyxy) < FAR)};
  return box;
}

// Finds a work-item's cell and box, and returns whether there is more to do. If the box is out of
// range, it writes the cell and reports the fault.
INLINE bool start(global uchar *out, global const float *boxes, global const int *images,
                  global uint *fault, const Boxes *args, Cell *cell, Box *box) {
  const Regions *regions = &args->regions;
  if (item_index() >= regions->count) return false;
  *cell = find_cell(regions);
  *box = read_box(args, boxes, images, cell->region, *cell);
  cell->image = box->image;
  if (box->is_good) return true;
  write_cell(out, &regions->out, *cell, args->zero);
  if (!args->ignores_bad) *fault = 1;
  return false;
}

// Those of roi_align's cell along one side.
typedef struct {
  float start;
  float step;
  int count;
  float length;
} Samples;

INLINE Samples samples_of(const Boxes *args, Side side) {
  const float shift = args->aligned ? 0.5f : 0.0f, a = side.a * side.scale - shift;
  const float extent = side.b * side.scale - shift - a;
  const float step = quotient(args->aligned ? extent : fmax(extent, 1.0f), side.cells);
  const int most = (2 * side.length - 1) / (int)side.cells + 1;
  const Samples samples = {a + side.cell * step, step,
                           args->samples ? (int)args->samples : min((int)ceil(step), most),
                           side.length};
  return samples;
}

INLINE Tap sample_tap(Samples samples, int number) {
  const float p = samples.start + quotient((number + 0.5f) * samples.step, samples.count);
  return tap_at(p < -1 || p > samples.length ? -2.0f : clamp(p, 0.0f, samples.length - 1));
}

KERNEL roi_align(BOX_PARAMETERS) {
  Cell cell;
  Box box;
  if (!start(out, boxes, images, fault, &args, &cell, &box)) return;
  const Samples down = samples_of(&args, box.rows), across = samples_of(&args, box.columns);
  float4 mean = 0;
  if (down.count > 0 && across.count > 0) {
    const float scale = ldexp(1.0f, clz(down.count - 1) + clz(across.count - 1) - 64);
    float4 total = -0.0f;
    for (int i = 0; i < down.count; ++i) {
      const Tap row = sample_tap(down, i);
      float4 row_total = -0.0f;
      for (int j = 0; j < across.count; ++j)
        row_total += interpolate(&args.regions, x, cell, row, sample_tap(across, j)) * scale;
      total += row_total;
    }
    const float by = (float)down.count * across.count * scale;
    mean = (float4)(quotient(total.x, by), quotient(total.y, by), quotient(total.z, by),
                    quotient(total.w, by));
  }
  write_cell(out, &args.regions.out, cell, mean);
}

// The start and stop of roi_pool's cell, within the image.
INLINE int2 bin(Side side, bool disjoint) {
  const int a = (int)round(side.a * side.scale);
  const float2 ends = (float2)(side.cell, side.cell + 1);
  float2 edges;
  if (disjoint) {
    const float extent = clamp(round((side.b - side.a) * side.scale), 1.0f, 2 * FAR);
    edges = (float2)(quotient(ends.x, side.cells), quotient(ends.y, side.cells)) * extent;
  } else {
    edges = ends * quotient(max((int)round(side.b * side.scale) - a + 1, 1), side.cells);
    edges.y = ceil(edges.y);
  }
  return clamp(a + convert_int2(edges), (int2)0, (int2)side.length);
}

KERNEL roi_pool(BOX_PARAMETERS) {
  Cell cell;
  Box box;
  if (!start(out, boxes, images, fault, &args, &cell, &box)) return;
  const int2 rows = bin(box.rows, args.disjoint), columns = bin(box.columns, args.disjoint);
  float4 largest = rows.x < rows.y && columns.x < columns.y ? -INFINITY : args.zero;
  for (int row = rows.x; row < rows.y; ++row) {
    for (int column = columns.x; column < columns.y; ++column)
      largest = extreme(largest, pick(&args.regions, x, cell, row, column), true);
  }
  write_cell(out, &args.regions.out, cell, largest);
}

INLINE Tap crop_tap(Side side) {
  const int2 ends = convert_int2(floor((float2)(side.a, side.b) * side.scale + 0.5f));
  const int pixels = abs(ends.y - ends.x) + 1, direction = ends.y < ends.x ? -1 : 1;
  Tap tap = tap_at(side.cell * quotient(pixels, side.cells));
  tap.first = tap.first < pixels ? ends.x + direction * tap.first : -1;
  tap.second = tap.second < pixels ? ends.x + direction * tap.second : -1;
  return tap;
}

KERNEL crop_resize(BOX_PARAMETERS) {
  Cell cell;
  Box box;
  if (!start(out, boxes, images, fault, &args, &cell, &box)) return;
  const Tap row = crop_tap(box.rows), column = crop_tap(box.columns);
  write_cell(out, &args.regions.out, cell,
             args.bilinear ? interpolate(&args.regions, x, cell, row, column)
                           : pick(&args.regions, x, cell, row.first, column.first));
}
