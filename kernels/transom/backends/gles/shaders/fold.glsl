// The main function of reductions: folds each segment of the reduced elements into a 64-bit total.
//
// A team of invocations shares a segment. Member m takes elements m, m + team size, and so on, and
// a binary tree joins the members, so the order follows from the count and the team size alone.

#include "grid.glsl"
#include "packed.glsl"

layout(std430, binding = 0) writeonly buffer Totals { uvec2 totals[]; };
layout(std430, binding = 1) readonly buffer Source { uint source[]; };

uniform uint last_reduced_axis;  // the reduced axes follow the grid's
uniform uint reduced_count;
uniform uint segment_length;
uniform uint team_log2;
uniform uint source_size;  // 8 for the totals of an earlier fold
uniform bool is_signed;

uvec2 identity();
uvec2 lift(uint element, uint position, uvec4 at);
uvec2 fold(uvec2 a, uvec2 b);

shared uvec2 members[GROUP_SIZE];

uvec2 load(uvec4 at, uint position) {
    if (source_size == 8u) return uvec2(source[at.y >> 2], source[(at.y >> 2) + 1u]);
    return lift(LOAD_ELEMENT(source, at.y, source_size, is_signed), position, at);
}

void main() {
    uint self = gl_LocalInvocationIndex, team_size = 1u << team_log2;
    uint member = self & (team_size - 1u), segment = invocation_index() >> team_log2;
    uvec4 start = locate(segment);  // w is the position of the segment's first element
    uint end = segment < grid_size ? min(start.w + segment_length, reduced_count) : 0u;
    uvec2 total = identity();
    for (uint position = start.w + member; position < end; position += team_size) {
        uvec4 at = start + displacement(position, last_axis + 1u, last_reduced_axis);
        total = fold(total, load(at, position));
    }
    for (uint gap = team_size >> 1; gap > 0u; gap >>= 1) {
        if (member >= gap && member < 2u * gap) members[self] = total;
        memoryBarrierShared();
        barrier();
        if (member < gap) total = fold(total, members[self + gap]);
    }
    if (member == 0u && segment < grid_size) totals[start.x >> 3] = total;
}
