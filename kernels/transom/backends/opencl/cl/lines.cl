// The line driver: what a kernel over the lines of a dense [outer, length, inner] tensor starts
// from. A team shares each line, and its members work on quads of positions.
//
// The functions of `library()` in expr/maths.py are here for a float4, as in `log4`.

#include "quads.cl"
#include "summation.cl"
#include "team.cl"

// GENERATED

typedef struct {
  uint groups;
  Type types[4];  // the output's, and then the inputs'; an absent one has a size of 0
  uint offsets[4];
  uint lines;
  uint length;
  Divisor inner;
  uint along_rows;
  uint team_bits;
  float floats[8];
  int integers[8];
} Lines;

#define LINE_PARAMETERS                                                                            \
  global uchar *out, global const uchar *x, global const uchar *second, global const uchar *third, \
      global const uchar *table, const Lines args

typedef struct {
  Team team;
  uint length;  // 0 for a team past the last line, which still has to reach every barrier
  uint first;
} Line;

INLINE Line find_line(const Lines *args) {
  const Team team = find_team(args->team_bits, args->along_rows);
  uint outer = team.number;
  const uint inner = split(&outer, args->inner);
  const uint first = outer * args->length * args->inner.value + inner;
  return (Line){team, team.number < args->lines ? args->length : 0, first};
}

// So that a GPU has more loads in flight.
#ifdef CPU_DEVICE
#define UNROLL_TWICE
#else
#define UNROLL_TWICE _Pragma("unroll 2")
#endif

#define FOR_QUADS(at, start, end, apart)                                              \
  UNROLL_TWICE for (uint4 at = (start) + (uint4)(0, 1, 2, 3) * (apart); at.x < (end); \
                    at += 4 * (apart))

// The positions that this member of the team takes. Some of its last quad may lie past the end.
#define FOR_OWN_POSITIONS(at, line) \
  FOR_QUADS(at, (line).team.member, (line).length, (line).team.size)

// These take and give integers, or the bits of f32. Past the end they read the last element.
INLINE int4 read_line(const Lines *args, global const uchar *x, Line line, uint4 at) {
  const uint4 steps = min(at, (uint4)(line.length - 1)) * args->inner.value;
  return decode(gather(x, args->types[1].size, args->offsets[1] + line.first + steps),
                args->types[1]);
}

// From operand 2 or 3, which has one value for each position.
INLINE int4 read_shared(const Lines *args, uint operand, global const uchar *values, uint4 at) {
  const uint4 inside = args->offsets[operand] + min(at, (uint4)(args->length - 1));
  return decode(gather(values, args->types[operand].size, inside), args->types[operand]);
}

INLINE void write_line(const Lines *args, global uchar *out, Line line, uint4 at, int4 values) {
  const uint4 bits = encode(values, args->types[0]);
  const uint4 to = args->offsets[0] + line.first + at * args->inner.value;
  store_bits(out, args->types[0].size, to.x, bits.x);
  if (at.y < line.length) store_bits(out, args->types[0].size, to.y, bits.y);
  if (at.z < line.length) store_bits(out, args->types[0].size, to.z, bits.z);
  if (at.w < line.length) store_bits(out, args->types[0].size, to.w, bits.w);
}

// What follows gives every member of a team the same result. The whole group has to take part.

// The largest or the sum of the members' integers.
INLINE long team_tally(local long *shared, Team team, bool largest, long own) {
  const uint lane = lane_index();
  shared[lane] = own;
  for (uint reach = team.size / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.member < reach) {
      const long other = shared[lane + reach * team.pitch];
      shared[lane] = largest ? max(shared[lane], other) : shared[lane] + other;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const long tally = shared[lane - team.member * team.pitch];
  barrier(CLK_LOCAL_MEM_FENCE);
  return tally;
}

// The sum of the members' partial sums: in halves within a block, and then in pairs.
INLINE float team_sum(local float *shared, Team team, float own) {
  const uint lane = lane_index(), partials = min(team.size, (uint)PARTIALS);
  shared[lane] = own;
  for (uint joined = 1; joined < team.size; joined *= 2) {
    const bool halves = joined < partials;
    const uint reach = halves ? partials / 2 / joined : joined;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (halves ? (team.member & (partials - 1)) < reach : (team.member & (2 * reach - 1)) == 0)
      shared[lane] += shared[lane + reach * team.pitch];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const float sum = shared[lane - team.member * team.pitch];
  barrier(CLK_LOCAL_MEM_FENCE);
  return sum;
}

INLINE float add_terms(const Lines *args, float partial, uint4 at, float4 values) {
  const float4 terms = select((float4)0.0f, values, at < args->length);
  if (args->length <= SHORT_BLOCK) return partial + ((terms.x + terms.z) + (terms.y + terms.w));
  return partial + terms.x + terms.y + terms.z + terms.w;
}

// Sets `sum` to that of the float4 `terms` over the line, where they depend on the positions `at`.
// `shared` is a local float[GROUP_SIZE]. A team of 32 n members takes n blocks at a time.
#define SUM_LINE(sum, args, line, shared, at, terms)                     \
  do {                                                                   \
    const uint apart = min((line).team.size, (uint)PARTIALS);            \
    const uint reach = max((line).team.size / PARTIALS, 1u) * BLOCK;     \
    Pairs rounds;                                                        \
    rounds.count = 0;                                                    \
    for (uint done = 0; done < (args)->length; done += reach) {          \
      const uint block = done + (line).team.member / PARTIALS * BLOCK;   \
      const uint start = block + (line).team.member % PARTIALS;          \
      float partial = 0.0f;                                              \
      FOR_QUADS(at, start, min(block + BLOCK, (line).length), apart) {   \
        partial = add_terms(args, partial, at, terms);                   \
      }                                                                  \
      push_pair(&rounds, false, team_sum(shared, (line).team, partial)); \
    }                                                                    \
    sum = total_of_pairs(&rounds, false);                                \
  } while (false)
