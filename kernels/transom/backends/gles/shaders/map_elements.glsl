// For shaders that compute one element at a time, and store them by the word.

#include "packed.glsl"
#include "rows.glsl"

layout(std430, binding = 0) buffer Output { uint outputs[]; };

uniform bool wide_output;  // each of its two words is computed as an element

// The word of a 64-bit result that belongs at `at`.
uint word_of(uvec2 result, uvec4 at) {
    return wide_output && (at.x & 4u) != 0u ? result.y : result.x;
}

// The result's low bits are stored.
uint compute_element(uvec4 at);

void fill_unit(uint index) {
    Unit unit = locate_unit(index, 4u);
    int bits = 8 << element_log2;
    int end = min(row_length - unit.first, 4 >> element_log2);
    uint lane_mask = ~0u >> (32 - bits);
    uint value = 0u, mask = 0u;
    for (int lane = max(-unit.first, 0); lane < end; ++lane) {
        value |= (compute_element(unit.at + uint(lane) * steps) & lane_mask) << (lane * bits);
        mask |= lane_mask << (lane * bits);
    }
    if (mask == ~0u) {
        outputs[unit.at.x >> 2] = value;
    } else {
        MERGE(outputs[unit.at.x >> 2], value, mask)
    }
}
