// Sums each segment of one axis, and stores either the total or every running sum.

#include "grid.glsl"
#include "packed.glsl"
#include "sums.glsl"

layout(std430, binding = 0) buffer Target { uint target[]; };
// A running sum reads its target, and starts from the total of the segments before it.
layout(std430, binding = 1) readonly buffer Source { uint source[]; };

uniform bool is_running;
uniform uint source_size;
uniform uint stride;
uniform uint axis_length;
uniform uint segment_length;

void main() {
    if (invocation_index() >= grid_size) return;
    uvec4 at = locate(invocation_index());  // z is the position of the segment's first element
    uint count = min(segment_length, axis_length - at.z);
    if (is_running) {
        uvec2 sum = at.z == 0u ? uvec2(0u) : LOAD_SUM(source, at.y);
        for (uint i = 0u; i < count; ++i, at.x += stride) {
            sum = wide_add(sum, LOAD_SUM(target, at.x));
            STORE_SUM(target, at.x, sum);
        }
    } else {
        uvec2 sum = uvec2(0u);
        for (uint i = 0u; i < count; ++i, at.y += stride) {
            if (source_size == 1u) sum.x += LOAD_ELEMENT(source, at.y, 1u, false);
            else sum = wide_add(sum, LOAD_SUM(source, at.y));
        }
        STORE_SUM(target, at.x, sum);
    }
}
