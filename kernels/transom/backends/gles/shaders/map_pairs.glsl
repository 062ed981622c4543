// For shaders that combine two inputs lane by lane.

#define HAS_SHORTCUT
#include "map_vectors.glsl"

layout(std430, binding = 1) readonly buffer A { uvec4 a_vectors[]; };
layout(std430, binding = 2) readonly buffer B { uvec4 b_vectors[]; };

uniform uvec2 input_sizes;

uvec4 combine(uvec4 a, uvec4 b);

// Lines an input up with the output's lanes: a broadcast element is repeated, and a narrower one,
// which is u8 or s16, is widened.
uvec4 spread(uvec4 loaded, uint size, uint stride) {
    if (stride == 0u) {
        uint ones = element_log2 == 0u ? 0x01010101u : element_log2 == 1u ? 0x00010001u : 1u;
        return uvec4(unpack(loaded.x, 0u, size, size == 2u && element_log2 == 2u) * ones);
    }
    if (element_log2 == 2u && size == 1u) return loaded.xxxx >> uvec4(0u, 8u, 16u, 24u) & 0xFFu;
    if (element_log2 == 2u && size == 2u) {
        return uvec4(ivec4(loaded.xxyy << uvec4(16u, 0u, 16u, 0u)) >> 16);
    }
    uvec4 pairs = loaded.xxyy >> uvec4(0u, 16u, 0u, 16u);
    return size == 1u << element_log2 ? loaded : pairs & 0xFFu | (pairs & 0xFF00u) << 8;
}

uvec4 compute_vector(uvec4 at) {
    uvec4 a, b;
    LOAD_VECTOR(a, a_vectors, at.y);
    LOAD_VECTOR(b, b_vectors, at.z);
    if (steps.yz != steps.xx) {
        a = spread(a, input_sizes.x, steps.y);
        b = spread(b, input_sizes.y, steps.z);
    }
    return combine(a, b);
}

// The whole vectors of a single row that is aligned, and alike in all operands.
uint take_shortcut(uint index, uint end) {
    bool is_aligned = ((origin.x | origin.y | origin.z) & 15u) == 0u;
    if (units_per_row != grid_size || steps.yz != steps.xx || !is_aligned) return index;
    end = min(end, uint(row_length << element_log2) >> 4);
    if (index >= end) return index;
    uvec3 first = origin.xyz >> 4;
    uvec4 a = a_vectors[first.y + index], b = b_vectors[first.z + index];
    for (; index < end; index += gl_WorkGroupSize.x) {
        // The next loads are under way while these vectors are combined.
        uint next = min(index + gl_WorkGroupSize.x, end - 1u);
        uvec4 next_a = a_vectors[first.y + next], next_b = b_vectors[first.z + next];
        outputs[first.x + index] = combine(a, b);
        a = next_a;
        b = next_b;
    }
    return index;
}
