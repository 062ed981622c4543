// Counting the levels of an image, equalizing them, and reading tables by them.

#include "expr.cl"
#include "quads.cl"

#define LEVELS 256

typedef struct {
  uint groups;
  Runs runs;  // the output, x, and the first entry of each element's table
  Type x_type;
  uint entry_size;
  uint entry_step;
  int last;
  int offset;
} Lookup;

KERNEL lookup(global uchar *out, global const uchar *x, global const uchar *tables,
              const Lookup args) {
  if (item_index() >= args.runs.count) return;
  uint length;
  const uint4 at = locate_run(&args.runs, item_index(), 4, &length), step = FOUR(args.runs.steps);
  const int4 levels = read_run(x, args.x_type, at.y, step.y, length) + args.offset;
  const uint4 entries = as_uint4(clamp(levels, (int4)0, (int4)args.last));
  const uint4 places = run_offsets(at.z, step.z, length) + entries * args.entry_step;
  if (args.entry_size == 8) {
    const uint each[4] = {places.x, places.y, places.z, places.w};
    UNROLL for (uint i = 0; i < 4; ++i) {
      if (i < length)
        ELEMENTS(ulong, out)[at.x + i * step.x] = ELEMENTS(const ulong, tables)[each[i]];
    }
  } else {
    const Type bits = {args.entry_size, UNSIGNED};
    write_run(out, bits, at.x, step.x, length, decode(gather(tables, bits.size, places), bits));
  }
}

typedef struct {
  uint groups;
  uint offsets[2];  // of the counts and of x, which are dense
  uint pixels;      // of a plane
  uint share;       // how many of those a group takes
  uint channels;
  Divisor quads;
  Divisor shares;
  uint number;
  uint low;
  uint high;
} Histogram;

// A group counts a share of up to four channels in local memory, and adds that to the output.
// A work-item reads four channels of a pixel, or four pixels if there is only one channel.
KERNEL histogram(global uint *counts, global const uchar *x, const Histogram args) {
  local uint own[4 * LEVELS];
  if (group_index() >= args.groups) return;
  for (uint at = lane_index(); at < 4 * LEVELS; at += GROUP_SIZE) own[at] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);

  uint image = group_index();
  const uint channel = 4 * split(&image, args.quads),
             first = split(&image, args.shares) * args.share;
  const uint end = min(first + args.share, args.pixels), together = args.channels == 1 ? 4 : 1;
  const Type bytes = {1, UNSIGNED};
  for (uint pixel = first + together * lane_index(); pixel < end; pixel += together * GROUP_SIZE) {
    const uint length = min(4u, args.channels == 1 ? end - pixel : args.channels - channel);
    const uint at = args.offsets[1] + (image * args.pixels + pixel) * args.channels + channel;
    const int4 levels = read_run(x, bytes, at, 1, length);
    atomic_inc(own + levels.x);
    if (length > 1) atomic_inc(own + LEVELS + levels.y);
    if (length > 2) atomic_inc(own + 2 * LEVELS + levels.z);
    if (length > 3) atomic_inc(own + 3 * LEVELS + levels.w);
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  for (uint at = lane_index(); at < 4 * LEVELS; at += GROUP_SIZE) {
    const uint above = at % LEVELS - args.low, span = args.high - args.low;
    if (above >= span || own[at] == 0) continue;
    const uint plane = image * args.channels + (args.channels == 1 ? 0 : channel + at / LEVELS);
    atomic_add(counts + args.offsets[0] + plane * args.number + above * args.number / span,
               own[at]);
  }
  leave_together();
}

typedef struct {
  uint groups;
  uint offsets[2];  // of the tables and of the counts, which are dense
  uint is_acl;
} Equalize;

// A group makes one plane's table.
KERNEL equalize(global uchar *tables, global const uint *counts, const Equalize args) {
  local uint above[LEVELS];
  if (group_index() >= args.groups) return;
  const uint first = group_index() * LEVELS;
  for (uint level = lane_index(); level < LEVELS; level += GROUP_SIZE) {
    above[level] = counts[args.offsets[1] + first + level];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (lane_index() == 0) {
    uint total = 0, least = 0;
    for (uint level = 0; level < LEVELS; ++level) {
      total += above[level];
      least = least ? least : total;
      above[level] = total - least;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  const float m = convert_float(above[LEVELS - 1]);
  for (uint level = lane_index(); level < LEVELS; level += GROUP_SIZE) {
    const float c = convert_float(above[level]);
    const float spread = args.is_acl ? round(quotient(c, m) * 255) : rint(c * quotient(255, m));
    tables[args.offsets[0] + first + level] = m > 0 ? convert_uchar_sat(spread) : level;
  }
  leave_together();
}
