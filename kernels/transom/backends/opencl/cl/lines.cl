// The line driver: what a kernel over the lines of a dense [outer, length, inner] tensor starts
// from. A team shares each line. Its size follows from the length and `along_rows` alone, and so
// does the order of a float sum.

#include "quads.cl"
#include "tally.cl"

typedef struct {
  uint groups;
  Type types[4];  // the output's, and then the inputs'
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

// The positions that this member of the team takes.
#define FOR_OWN_POSITIONS(i, line) \
  for (uint i = (line).team.member; i < (line).length; i += (line).team.size)

// These take and give an integer, or the bits of an f32.
INLINE int read_line(const Lines *args, global const uchar *x, Line line, uint position) {
  return read_one(x, args->types[1], args->offsets[1] + line.first + position * args->inner.value);
}

INLINE void write_line(const Lines *args, global uchar *out, Line line, uint position, int value) {
  write_one(out, args->types[0], args->offsets[0] + line.first + position * args->inner.value,
            value);
}
