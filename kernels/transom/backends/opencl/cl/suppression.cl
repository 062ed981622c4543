// Non-maximum suppression of lines whose scores are sorted, in rounds. `keep_boxes` settles the
// next GROUP_SIZE candidates of each line, and `strike_boxes` then takes out all the later ones
// that the newly kept suppress, by making their scores NaN.

#include "expr.cl"

typedef struct {
  uint groups;
  uint count;  // of work-items, for `strike_boxes`
  Divisor length;
  uint k;
  uint room;  // in `fresh`, for each line
  float iou_threshold;
  float score_threshold;
  Walk lines;  // indices, counts, boxes
  uint index_step;
  uint box_step;
  uint corner_step;
} Suppression;

typedef struct {
  uint visited;  // the line's length once it is finished
  uint kept;
  uint fresh;  // of the kept, how many are from the last round
} Progress;

// A NaN stays, in one corner or the other.
INLINE float4 read_box(const Suppression *args, global const float *boxes, uint line, uint index) {
  const uint4 at = line + index * args->box_step + (uint4)(0, 1, 2, 3) * args->corner_step;
  const float4 box = (float4)(boxes[at.x], boxes[at.y], boxes[at.z], boxes[at.w]);
  return select(box, box.zwxy, (box.xy > box.zw).xyxy);
}

INLINE float area(float4 box) { return (box.z - box.x) * (box.w - box.y); }

INLINE bool suppresses(float4 a, float4 b, float threshold) {
  const float2 sides = fmin(a.zw, b.zw) - fmax(a.xy, b.xy);
  if (!(sides.x > 0 && sides.y > 0)) return false;
  const float overlap = sides.x * sides.y;
  return quotient(overlap, area(a) + area(b) - overlap) > threshold;
}

// A group for each line.
KERNEL keep_boxes(global int *indices, global int *counts, global Progress *progress,
                  global float4 *fresh, global uint *unfinished, global const float *boxes,
                  global const float *scores, global const uint *order, const Suppression args) {
  local float4 block[GROUP_SIZE];
  local uint is_left[GROUP_SIZE];
  const uint line = group_index(), lane = lane_index(), length = args.length.value;
  if (line >= args.groups) return;
  const uint4 at = locate(&args.lines, line);
  const Progress before = progress[line];
  const uint size = min((uint)GROUP_SIZE, length - before.visited);
  const uint first = line * length + before.visited;
  const uint index = lane < size ? order[first + lane] : 0;
  const float4 own = block[lane] = read_box(&args, boxes, at.z, index);
  is_left[lane] = lane < size && scores[first + lane] > args.score_threshold;
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

  uint kept = before.kept;
  for (uint turn = 0; turn < size; ++turn) {
    if (is_left[turn] && kept < args.k) {
      if (lane == turn) {
        indices[at.x + kept * args.index_step] = index;
        fresh[line * args.room + kept - before.kept] = own;
      }
      if (lane > turn && suppresses(block[turn], own, args.iou_threshold)) is_left[lane] = 0;
      ++kept;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (lane == 0) {
    const uint visited = before.visited + size;
    const bool is_finished =
        kept == args.k || visited == length || scores[first + size] <= args.score_threshold;
    progress[line] = (Progress){is_finished ? length : visited, kept, kept - before.kept};
    counts[at.y] = kept;
    if (!is_finished) *unfinished = 1;
  }
  leave_together();
}

KERNEL strike_boxes(global float *scores, global const uint *order, global const float *boxes,
                    global const Progress *progress, global const float4 *fresh,
                    const Suppression args) {
  const uint candidate = item_index();
  if (candidate >= args.count) return;
  uint line = candidate;
  const uint place = split(&line, args.length);
  const Progress now = progress[line];
  if (place < now.visited || !(scores[candidate] > args.score_threshold)) return;
  const float4 own = read_box(&args, boxes, locate(&args.lines, line).z, order[candidate]);
  for (uint each = 0; each < now.fresh; ++each) {
    if (suppresses(fresh[line * args.room + each], own, args.iou_threshold)) {
      scores[candidate] = NAN;
      return;
    }
  }
}
