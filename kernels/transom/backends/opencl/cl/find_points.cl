// find_points. The first three kernels list each image's candidates in raster order, as ranks: a
// key above a position. The rest run in rounds until every list is sorted, thinned and reported.
// Only the device knows how long a list is, so their work follows that and not the image's size.

#include "scores.cl"

#define PIXELS_PER_ITEM 16
#define VISITS_PER_ROUND 65536

typedef struct {
  uint groups;
  uint count;         // of work-items, in kernels without barriers
  Divisor per_image;  // such work-items, or else groups
  Type type;
  uint x_offset;
  uint pixels;
  uint height;
  Divisor width;
  int least;
  uint chunks;  // of an image; a group takes one
  uint room;    // of a list
  uint limit;
  uint is_sorted;
  uint merges;  // in a round
  uint merge;
  uint is_spaced;
  uint radius;
  uint spacing[2];
  uint offsets[3];  // of the outputs
} Search;

typedef struct {
  uint length;
  uint run;  // the list is sorted in runs of this length
  uint visited;
  uint kept;
} Progress;

// The sum of the values of all earlier lanes. `sums` has room for the group and its sixteenths.
INLINE uint sum_before(local uint *sums, uint value) {
  const uint lane = lane_index();
  sums[lane] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  uint sum = 0;
  for (uint other = lane & ~15; other < lane; ++other) sum += sums[other];
  if (lane % 16 == 15) sums[GROUP_SIZE + lane / 16] = sum + value;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint other = 0; other < lane / 16; ++other) sum += sums[GROUP_SIZE + other];
  return sum;
}

INLINE uint first_pixel(uint chunk) {
  return (chunk * GROUP_SIZE + lane_index()) * PIXELS_PER_ITEM;
}

KERNEL mark_candidates(global uint *marks, global uint *totals, global const uchar *x,
                       const Search args) {
  local uint sums[GROUP_SIZE + 16];
  if (group_index() >= args.groups) return;
  uint image = group_index(), bits = 0;
  const uint first = first_pixel(split(&image, args.per_image));
  const uint start = args.x_offset + image * args.pixels + first;
  for (uint i = 0; i < PIXELS_PER_ITEM && first + i < args.pixels; ++i)
    bits |= (uint)(key_at(x, args.type, start + i, INT_MIN) >= args.least) << i;
  const uint before = sum_before(sums, popcount(bits));
  marks[item_index()] = before << PIXELS_PER_ITEM | bits;
  if (lane_index() == GROUP_SIZE - 1) totals[group_index()] = before + popcount(bits);
  leave_together();
}

// A group for each image. A chunk's total becomes that of all before it.
KERNEL count_candidates(global uint *totals, global Progress *progress, const Search args) {
  local uint sums[GROUP_SIZE + 16];
  if (group_index() >= args.groups) return;
  global uint *own = totals + group_index() * args.chunks;
  const uint share = (args.chunks + GROUP_SIZE - 1) / GROUP_SIZE, begin = lane_index() * share;
  const uint end = min(begin + share, args.chunks);
  uint sum = 0;
  for (uint chunk = begin; chunk < end; ++chunk) sum += own[chunk];
  sum = sum_before(sums, sum);
  for (uint chunk = begin; chunk < end; ++chunk) {
    const uint total = own[chunk];
    own[chunk] = sum;
    sum += total;
  }
  if (lane_index() == GROUP_SIZE - 1) {
    const uint length = min(sum, args.room), visited = args.is_spaced ? 0 : length;
    progress[group_index()] =
        (Progress){length, args.is_sorted ? 1 : length, visited, min(visited, args.limit)};
  }
  leave_together();
}

KERNEL list_candidates(global long *ranks, global const uint *marks, global const uint *totals,
                       global const uchar *x, const Search args) {
  if (group_index() >= args.groups) return;
  uint image = group_index();
  const uint first = first_pixel(split(&image, args.per_image)), mark = marks[item_index()];
  uint place = totals[group_index()] + (mark >> PIXELS_PER_ITEM);
  for (uint bits = (ushort)mark; bits && place < args.room; bits &= bits - 1, ++place) {
    const uint position = first + popcount(~bits & (bits - 1));
    const int key = key_at(x, args.type, args.x_offset + image * args.pixels + position, 0);
    ranks[image * args.room + place] = upsample(key, position);
  }
}

// Each rank finds its place among those of two runs. Merges are skipped only in pairs, so that a
// list ends where it began.
KERNEL merge_ranks(global long *to, global const long *from, global const Progress *progress,
                   const Search args) {
  uint image = item_index();
  if (image >= args.count) return;
  const uint first = split(&image, args.per_image), length = progress[image].length;
  const ulong sorted = progress[image].run;
  if (sorted << (args.merge & ~1) >= length) return;
  const uint run = sorted << args.merge;
  from += image * args.room, to += image * args.room;
  for (uint at = first; at < length; at += args.per_image.value) {
    const long rank = from[at];
    const uint other = min((at ^ run) & -run, length);
    uint low = other, high = min(other + run, length);
    while (low < high) {
      const uint middle = (low + high) / 2;
      if (from[middle] > rank)
        low = middle + 1;
      else
        high = middle;
    }
    to[(at & ~run) + low - other] = rank;
  }
}

INLINE int2 point_of(const Search *args, long rank) {
  uint row = (uint)rank;
  const uint column = split(&row, args->width);
  return (int2)(column, row);
}

INLINE bool are_near(const Search *args, int2 a, int2 b) {
  const int2 step = a - b;
  return (long)step.x * step.x + (long)step.y * step.y <
         upsample((int)args->spacing[1], args->spacing[0]);
}

// The group shares the pixels. All points together cover the image a few times at most.
INLINE void strike_around(const Search *args, global uchar *struck, int2 point) {
  const uint2 centre = as_uint2(point), last = (uint2)(args->width.value, args->height) - 1;
  const uint2 low = centre - min(centre, (uint2)(args->radius));
  const uint2 sides = centre + min(last - centre, (uint2)(args->radius)) + 1 - low;
  for (uint cell = lane_index(); cell < sides.x * sides.y; cell += GROUP_SIZE) {
    const uint down = cell / sides.x;
    const uint2 pixel = low + (uint2)(cell - down * sides.x, down);
    if (are_near(args, point, as_int2(pixel))) struck[pixel.y * args->width.value + pixel.x] = 1;
  }
}

// A group for each image. Once the list is sorted, the points that are kept move to its front.
KERNEL space_points(global long *ranks, global uchar *struck, global Progress *progress,
                    global uint *unfinished, const Search args) {
  local long block[GROUP_SIZE];
  local uint next;
  const uint image = group_index(), lane = lane_index();
  if (image >= args.groups) return;
  global long *list = ranks + image * args.room;
  global uchar *own_struck = struck + image * args.pixels * args.is_spaced;
  const uint length = progress[image].length;
  const uint run = min((ulong)progress[image].run << args.merges, (ulong)length);
  uint visited = progress[image].visited, kept = progress[image].kept;
  const uint end = run < length ? visited : min(visited + VISITS_PER_ROUND, length);
  long rank = 0;
  bool is_left = false, is_fresh = true;
  barrier(CLK_GLOBAL_MEM_FENCE);

  // A turn keeps one point of a block of candidates, or finds that none is left.
  while (visited < end && kept < args.limit) {
    if (is_fresh) {
      block[lane] = rank = list[min(visited + lane, end - 1)];
      is_left = visited + lane < end && !own_struck[(uint)rank];
    }
    if (lane == 0) next = GROUP_SIZE;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (is_left) atomic_min(&next, lane);
    barrier(CLK_LOCAL_MEM_FENCE);
    is_fresh = next == GROUP_SIZE;
    if (is_fresh) {
      visited = min(visited + GROUP_SIZE, end);
    } else {
      const int2 point = point_of(&args, block[next]);
      if (lane == next) list[kept] = rank;
      ++kept;
      is_left = is_left && !are_near(&args, point, point_of(&args, rank));
      strike_around(&args, own_struck, point);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  }
  if (lane == 0) {
    if (kept == args.limit) visited = length;
    progress[image] = (Progress){length, run, visited, kept};
    if (run < length || visited < length) atomic_or(unfinished, 1);
  }
  leave_together();
}

KERNEL report_points(global int *points, global uchar *values, global int *counts,
                     global const long *ranks, global const Progress *progress,
                     global const uchar *x, const Search args) {
  const uint number = item_index();
  if (number >= args.count) return;
  uint image = number;
  const uint place = split(&image, args.per_image);
  const Progress now = progress[image];
  if (now.run < now.length || now.visited < now.length) return;
  int2 point = -1;
  uint bits = 0;
  if (place < now.kept) {
    const long rank = ranks[image * args.room + place];
    point = point_of(&args, rank);
    bits = load_bits(x, args.type.size, args.x_offset + image * args.pixels + (uint)rank);
  }
  vstore2(point, number, points + args.offsets[0]);
  store_bits(values, args.type.size, args.offsets[1] + number, bits);
  if (place == 0) counts[args.offsets[2] + image] = now.kept;
}
