// Dividing a group into teams of 2^bits work-items, each of which shares one long loop.

#include "common.cl"

typedef struct {
  uint size;
  uint number;  // among all groups' teams
  uint member;
  uint pitch;  // lanes from one member to the next
} Team;

// Neighbouring lanes should read neighbouring memory: along rows they belong to one team, and
// otherwise to neighbouring teams.
INLINE Team find_team(uint bits, bool along_rows) {
  const uint lane = lane_index(), size = 1 << bits, teams = GROUP_SIZE >> bits;
  const uint first = group_index() * teams;
  if (along_rows) return (Team){size, first + (lane >> bits), lane & (size - 1), 1};
  return (Team){size, first + (lane & (teams - 1)), lane / teams, teams};
}
