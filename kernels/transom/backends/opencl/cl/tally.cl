// A team's maximum or sum, of a kind that is known only at run time.

#include "team.cl"

// A float sum keeps its bits in the low word.
typedef enum { HIGHEST, FLOAT_SUM, INTEGER_SUM } Tally;

INLINE float4 float_tally(long4 tally) { return as_float4(convert_uint4(as_ulong4(tally))); }

INLINE long4 add_to_tally(Tally kind, long4 a, long4 b) {
  if (kind == FLOAT_SUM) return convert_long4(as_int4(float_tally(a) + float_tally(b)));
  return kind == HIGHEST ? max(a, b) : a + b;
}

// The tally of all members' `own`, for every member. The whole group has to call it.
INLINE long4 team_tally(local long4 *shared, Team team, Tally kind, long4 own) {
  const uint lane = lane_index();
  shared[lane] = own;
  for (uint reach = team.size / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.member < reach) {
      shared[lane] = add_to_tally(kind, shared[lane], shared[lane + reach * team.pitch]);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return shared[lane - team.member * team.pitch];
}
