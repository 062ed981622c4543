// Sums each segment of one axis in 32 bits, and stores either the total or every running sum.

#include "grid.glsl"
#include "packed.glsl"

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
        uint sum = at.z == 0u ? 0u : source[at.y >> 2];
        for (uint i = 0u; i < count; ++i, at.x += stride) {
            sum += target[at.x >> 2];
            target[at.x >> 2] = sum;
        }
    } else {
        uint sum = 0u;
        for (uint i = 0u; i < count; ++i, at.y += stride) {
            sum += LOAD_ELEMENT(source, at.y, source_size, false);
        }
        target[at.x >> 2] = sum;
    }
}
