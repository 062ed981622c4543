// Adds all the lanes of a word at once, keeping carries out of the next lane.

#include "map_pairs.glsl"

uniform uint top_bits;  // the highest bit of each lane
uniform bool is_signed;
uniform bool saturates;

uvec4 combine(uvec4 a, uvec4 b) {
    uvec4 sum = ((a & ~top_bits) + (b & ~top_bits)) ^ ((a ^ b) & top_bits);
    if (!saturates) return sum;
    uint to_bottom = (8u << element_log2) - 1u;
    uvec4 overflows, limits;
    if (is_signed) {
        overflows = ~(a ^ b) & (a ^ sum) & top_bits;
        limits = ~top_bits + ((a & top_bits) >> to_bottom);
    } else {
        overflows = (a & b | (a | b) & ~sum) & top_bits;
        limits = uvec4(~0u);
    }
    uvec4 lanes = (overflows << 1) - (overflows >> to_bottom);
    return sum & ~lanes | limits & lanes;
}
