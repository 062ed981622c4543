// The main function of reductions: folds each segment of the reduced elements into a 64-bit total.
//
// A team of invocations shares a segment. Member m takes elements m, m + member_step, and so on,
// and then the members fold in halves.

#include "grid.glsl"
#include "packed.glsl"

layout(std430, binding = 0) writeonly buffer Totals { uvec2 totals[]; };
layout(std430, binding = 1) readonly buffer Source { uint source[]; };

uniform uint last_reduced_axis;  // the reduced axes follow the grid's
uniform uint reduced_count;
uniform uint segment_length;
uniform uint member_step;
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

// Folds a member's elements from `position` on, four loads at a time, if they lie along one axis.
// It leaves `position` at the first of the few that remain.
uvec2 fold_line(uvec4 start, inout uint position, uint end) {
    uvec2 total = identity();
    if (last_reduced_axis != last_axis + 1u || source_size == 8u) return total;
    uvec4 at = start + position * strides[last_reduced_axis];
    uvec4 stride = member_step * strides[last_reduced_axis];
    while (position + 3u * member_step < end) {
        uvec4 slots = (at.y + uvec4(0u, 1u, 2u, 3u) * stride.y) >> 2;
        uvec4 words = uvec4(source[slots.x], source[slots.y], source[slots.z], source[slots.w]);
        for (uint i = 0u; i < 4u; ++i, at += stride, position += member_step) {
            total = fold(total, lift(unpack(words[i], at.y, source_size, is_signed), position, at));
        }
    }
    return total;
}

void main() {
    uint self = gl_LocalInvocationIndex, team_size = 1u << team_log2;
    uint member = self & (team_size - 1u), segment = invocation_index() >> team_log2;
    uvec4 start = locate(segment);  // w is the position of the segment's first element
    uint end = segment < grid_size ? min(start.w + segment_length, reduced_count) : 0u;
    uint position = start.w + member;
    uvec2 total = fold_line(start, position, end);
    for (; position < end; position += member_step) {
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
