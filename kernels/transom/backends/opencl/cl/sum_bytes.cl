// `reduce` for sums of fewer than 2^24 bytes, with aligned vectors in place of quads. Signed bytes
// are summed with 128 added to each.

#include "totals.cl"

#define VECTOR_BYTES 16
#define VECTORS_IN_FLIGHT 8

// A member's sums of each byte of its vectors: `sums[i]` is for byte i of the four words.
INLINE void add_vectors(const Reduce *args, global const uchar *x, uint at, uint member,
                        uint4 *sums) {
  const uint team = 1 << args->team_bits, flip = args->type.kind == SIGNED ? 0x80808080 : 0;
  const uint steps = args->along_rows ? args->count / VECTOR_BYTES : args->count;
  const uint pitch = args->along_rows ? VECTOR_BYTES : args->reduced.axes[0].strides[0];
  for (uint first = member; first < steps; first += VECTORS_IN_FLIGHT * team) {
    uint4 vectors[VECTORS_IN_FLIGHT];
    UNROLL for (uint i = 0; i < VECTORS_IN_FLIGHT; ++i) {
      const uint step = min(first + i * team, steps - 1);  // a load under a branch would wait
      vectors[i] = load_aligned(x, 4, (at + step * pitch) / VECTOR_BYTES);
    }
    uint4 even = 0, odd = 0;  // two 16-bit sums to a word
    UNROLL for (uint i = 0; i < VECTORS_IN_FLIGHT; ++i) {
      const uint wanted = first + i * team < steps ? 0x00ff00ff : 0;
      even += (vectors[i] ^ flip) & wanted;
      odd += ((vectors[i] ^ flip) >> 8) & wanted;
    }
    sums[0] += even & 0xffff;
    sums[1] += odd & 0xffff;
    sums[2] += even >> 16;
    sums[3] += odd >> 16;
  }
}

KERNEL sum_bytes(REDUCE_PARAMETERS) {
  local uint shared[VECTOR_BYTES][GROUP_SIZE + 1];  // the spare column avoids bank conflicts
  if (group_index() >= args.groups) return;
  const Team team = find_team(args.team_bits, args.along_rows);
  const Run run = find_run(&args, team, VECTOR_BYTES);
  const uint lane = lane_index();

  uint4 sums[4] = {(uint4)0, (uint4)0, (uint4)0, (uint4)0};
  if (run.length) add_vectors(&args, x, run.at.x, team.member, sums);
  if (args.along_rows) {
    const uint4 words = sums[0] + sums[1] + sums[2] + sums[3];
    shared[0][lane] = words.x + words.y + words.z + words.w;
  } else {
    UNROLL for (uint i = 0; i < 4; ++i) {
      shared[i][lane] = sums[i].x;
      shared[i + 4][lane] = sums[i].y;
      shared[i + 8][lane] = sums[i].z;
      shared[i + 12][lane] = sums[i].w;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint leader = lane - team.member * team.pitch;
  const long added = args.type.kind == SIGNED ? 128L * args.count : 0;
  for (uint i = team.member; i < run.length; i += team.size) {
    uint total = 0;
    for (uint member = 0; member < team.size; ++member) {
      total += shared[i][leader + member * team.pitch];
    }
    finish(&args, total - added, out, indices, run.at + i * FOUR(args.kept.steps));
  }
  leave_together();
}
