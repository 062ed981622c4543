// canny's candidates, and its hysteresis. That joins neighbouring candidates into trees, so the
// length of an edge does not decide the number of launches.

#include "detectors.cl"
#include "quads.cl"

#define WEAK 1
#define STRONG 2

typedef struct {
  uint groups;
  Surroundings all;
  Type type;
  uint low[2];
  uint high[2];
  uint is_squared;
  uint is_acl;
  uint outside;
} Ridges;

INLINE int2 scaled_gradient(const Ridges *args, Place at, int2 step, global const short *gx,
                            global const short *gy) {
  const int2 g = gradient_at(&args->all, at, 1 + step.y, 1 + step.x, gx, gy, args->type.size);
  return args->type.size == 2 || args->is_acl ? g : (g + 7 + (g >> 4 & 1)) >> 4;
}

INLINE long magnitude(const Ridges *args, int2 g) {
  return args->is_squared ? (long)g.x * g.x + (long)g.y * g.y : abs(g.x) + abs(g.y);
}

INLINE long magnitude_at(const Ridges *args, Place at, int2 step, global const short *gx,
                         global const short *gy) {
  if (is_blank(&args->all, at, 1 + step.y, 1 + step.x)) return args->outside;
  return magnitude(args, scaled_gradient(args, at, step, gx, gy));
}

KERNEL canny_candidates(global uchar *out, global const short *gx, global const short *gy,
                        const Ridges args) {
  if (item_index() >= args.all.count) return;
  const Place at = find_place(&args.all, 1);
  const int2 g = scaled_gradient(&args, at, (int2)0, gx, gy);
  const long own = magnitude(&args, g), across = abs(g.x), down = abs(g.y);
  bool is_peak = own > (long)upsample(args.low[1], args.low[0]);
  if (is_peak) {
    const int2 step = 32768 * down < 13573 * across   ? (int2)(1, 0)
                      : 32768 * down > 79109 * across ? (int2)(0, 1)
                                                      : (int2)((g.x ^ g.y) < 0 ? -1 : 1, 1);
    const int slack = !args.is_acl && step.x * step.y == 0;
    is_peak = own > magnitude_at(&args, at, -step, gx, gy) &&
              own + slack > magnitude_at(&args, at, step, gx, gy);
  }
  out[at.out] = !is_peak ? 0 : own > (long)upsample(args.high[1], args.high[0]) ? STRONG : WEAK;
}

// Node 0 is the root of all strong pixels, and node i + 1 is pixel i. A parent is below its child.
typedef struct {
  uint groups;
  uint count;
  Divisor width;
  Divisor height;
  uint x_offset;
  uint out_offset;
} Forest;

KERNEL plant_trees(global uint *parents, global const uchar *classes, const Forest args) {
  const uint pixel = item_index();
  if (pixel < args.count) parents[pixel] = classes[args.x_offset + pixel] == WEAK ? pixel + 1 : 0;
}

INLINE uint parent_of(global uint *parents, uint node) {
  return node ? atomic_or(parents + node - 1, 0) : 0;
}

// Every other node on the way is hung from its grandparent.
INLINE uint root_of(global uint *parents, uint node) {
  for (uint parent; (parent = parent_of(parents, node)) != node;) {
    const uint grandparent = parent_of(parents, parent);
    if (grandparent != parent) atomic_min(parents + node - 1, grandparent);
    node = grandparent;
  }
  return node;
}

INLINE void join(global uint *parents, uint a, uint b) {
  for (;;) {
    a = root_of(parents, a), b = root_of(parents, b);
    const uint child = max(a, b);
    if (a == b || atomic_cmpxchg(parents + child - 1, child, min(a, b)) == child) return;
  }
}

KERNEL join_trees(global uint *parents, global const uchar *classes, const Forest args) {
  const uint pixel = item_index();
  if (pixel >= args.count) return;
  global const uchar *own = classes + args.x_offset + pixel;
  if (!*own) return;
  uint image = pixel;
  const uint x = split(&image, args.width), y = split(&image, args.height);
  for (int cell = y ? 0 : 3; cell < 4; ++cell) {
    const int across = cell % 3 - 1, step = (cell / 3 - 1) * (int)args.width.value + across;
    if (x + across < args.width.value && own[step] && min(*own, own[step]) == WEAK)
      join(parents, pixel + 1, pixel + 1 + step);
  }
}

KERNEL light_trees(global uchar *out, global uint *parents, global const uchar *classes,
                   const Forest args) {
  const uint pixel = item_index();
  if (pixel >= args.count) return;
  const uchar own = classes[args.x_offset + pixel];
  out[args.out_offset + pixel] =
      own == STRONG || (own == WEAK && root_of(parents, pixel + 1) == 0) ? 255 : 0;
}
