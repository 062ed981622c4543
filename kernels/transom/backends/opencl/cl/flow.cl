// One level of optical_flow. A group takes a point, and its work-items share the patch's samples.

#include "borders.cl"
#include "expr.cl"

typedef struct {
  uint groups;
  uint height;
  uint width;
  uint offsets[6];  // of the buffers
  Divisor size;
  uint iterations;
  float epsilon;
  float min_eigenvalue;
  float point_scale;
  float guess_scale;
} Level;

typedef struct {
  int2 corner;
  int4 weights;
} Patch;

INLINE bool is_inside(const Level *level, float2 p) {
  const float least = -(float)level->size.value;
  return p.x >= least && p.x < level->width && p.y >= least && p.y < level->height;
}

INLINE Patch patch_at(float2 p) {
  const float2 f = p - floor(p), c = 1 - f;
  int4 weights = convert_int4_rte((float4)(c.x * c.y, f.x * c.y, c.x * f.y, 0) * 16384);
  weights.w = 16384 - weights.x - weights.y - weights.z;
  return (Patch){convert_int2(floor(p)), weights};
}

INLINE int blend(Patch patch, int4 taps, int bits) {
  const int4 terms = taps * patch.weights;
  return (terms.x + terms.y + terms.z + terms.w + (1 << (bits - 1))) >> bits;
}

// Where a sample's first tap lies.
INLINE int2 place_of(const Level *level, Patch patch, uint sample) {
  const uint across = split(&sample, level->size);
  return patch.corner + (int2)(across, sample);
}

INLINE int2 two_pixels(const Level *level, global const uchar *frame, int x, int y) {
  frame += border_source(REFLECT_101, y, level->height) * level->width;
  return (int2)(frame[border_source(REFLECT_101, x, level->width)],
                frame[border_source(REFLECT_101, x + 1, level->width)]);
}

// I, X and Y, from the 4 x 4 pixels around a sample.
INLINE int4 sample_template(const Level *level, global const uchar *frame, Patch patch, int2 at) {
  int4 rows[4];
  int2 rises[4], sums[4];
  UNROLL for (int i = 0; i < 4; ++i) {
    rows[i] = (int4)(two_pixels(level, frame, at.x - 1, at.y + i - 1),
                     two_pixels(level, frame, at.x + 1, at.y + i - 1));
    rises[i] = rows[i].zw - rows[i].xy;
    sums[i] = 3 * (rows[i].xy + rows[i].zw) + 10 * rows[i].yz;
  }
  const int4 gx =
      3 * (int4)(rises[0] + rises[2], rises[1] + rises[3]) + 10 * (int4)(rises[1], rises[2]);
  const int4 gy = (int4)(sums[2] - sums[0], sums[3] - sums[1]);
  const int4 is_present = (as_uint4(at.x + (int4)(0, 1, 0, 1)) < (uint4)(level->width)) &
                          (as_uint4(at.y + (int4)(0, 0, 1, 1)) < (uint4)(level->height));
  return (int4)(blend(patch, (int4)(rows[1].yz, rows[2].yz), 9), blend(patch, gx & is_present, 14),
                blend(patch, gy & is_present, 14), 0);
}

// Every work-item gets the group's totals, scaled. `sums` has room for the group and 8 more.
INLINE float4 add_up(local long4 *sums, long4 own) {
  const uint lane = lane_index();
  sums[lane] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (lane < 8) {
    for (uint other = lane + 8; other < GROUP_SIZE; other += 8) own += sums[other];
    sums[GROUP_SIZE + lane] = own;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  long4 total = 0;
  for (uint other = 0; other < 8; ++other) total += sums[GROUP_SIZE + other];
  return convert_float4(total) * 0x1p-20f;
}

// Every work-item follows the point itself, so that all take the same turns.
KERNEL track_points(global float *tracked, global uchar *status, global const uchar *previous,
                    global const uchar *current, global const float *points,
                    global const float *guesses, const Level args) {
  local short wanted[3][63 * 63];
  local long4 sums[GROUP_SIZE + 8];
  const uint number = group_index(), samples = args.size.value * args.size.value;
  if (number >= args.groups) return;
  previous += args.offsets[2], current += args.offsets[3];
  const float centre = (args.size.value - 1) * 0.5f;
  const float2 p = vload2(number, points + args.offsets[4]) * args.point_scale - centre;
  float2 q = vload2(number, guesses + args.offsets[5]) * args.guess_scale * 2;

  bool is_found = is_inside(&args, p);
  Patch patch = patch_at(is_found ? p : (float2)0);
  long4 own = 0;
  for (uint at = lane_index(); at < samples; at += GROUP_SIZE) {
    const int4 s = sample_template(&args, previous, patch, place_of(&args, patch, at));
    wanted[0][at] = s.x, wanted[1][at] = s.y, wanted[2][at] = s.z;
    own += (long4)(s.y * s.y, s.y * s.z, s.z * s.z, 0);
  }
  const float4 squares = add_up(sums, own);
  const float a = squares.x, b = squares.y, c = squares.z, d = a * c - b * b;
  const float spread = square_root((a - c) * (a - c) + 4 * b * b);
  is_found &= d >= 0x1p-23f && quotient(a + c - spread, 2 * samples) >= args.min_eigenvalue;

  const float inverse = quotient(1, d);
  float2 r = q - centre, last = INFINITY;
  is_found &= is_inside(&args, r);
  for (uint turns_left = is_found ? args.iterations : 0; turns_left;) {
    patch = patch_at(r);
    own = 0;
    for (uint at = lane_index(); at < samples; at += GROUP_SIZE) {
      const int2 place = place_of(&args, patch, at);
      const int4 taps = (int4)(two_pixels(&args, current, place.x, place.y),
                               two_pixels(&args, current, place.x, place.y + 1));
      const int error = blend(patch, taps, 9) - wanted[0][at];
      own += (long4)(error * wanted[1][at], error * wanted[2][at], 0, 0);
    }
    const float4 e = add_up(sums, own);
    const float2 s = (float2)(b * e.y - c * e.x, b * e.x - a * e.y) * inverse;
    const bool is_short = s.x * s.x + s.y * s.y <= args.epsilon * args.epsilon;
    const bool swings = !is_short && fabs(s.x + last.x) < 0.01f && fabs(s.y + last.y) < 0.01f;
    r += s, last = s;
    q = swings ? r + centre - s * 0.5f : r + centre;
    turns_left = is_short || swings ? 0 : turns_left - 1;
    is_found = !turns_left || is_inside(&args, r);
    turns_left *= is_found;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (lane_index() == 0) {
    vstore2(q, number, tracked + args.offsets[0]);
    status[args.offsets[1] + number] = is_found && is_inside(&args, q - centre);
  }
  leave_together();
}
