// Adds 8-bit quantized values. A table holds all 65,536 results, but scattered reads are slow, so
// it is read only where a fixed-point estimate lies close to a rounding boundary. The host has
// compared the estimate with the whole table to find how close.

#include "map_pairs.glsl"

layout(std430, binding = 3) readonly buffer Table { uint table[]; };

uniform uint sign_bits;  // flipping them makes signed bytes unsigned, in the same order
uniform ivec3 line;      // the estimate is line.x * a + line.y * b + line.z
uniform int fraction_bits;
uniform int doubt;  // a fraction below this needs the table

uint add_lanes(uint a, uint b) {
    uint results = 0u;
    for (int bit = 0; bit < 32; bit += 8) {
        int qa = int(a >> bit & 0xFFu), qb = int(b >> bit & 0xFFu);
        int estimate = line.x * qa + line.y * qb + line.z;
        uint result = uint(clamp(estimate >> fraction_bits, 0, 255));
        if ((estimate & ((1 << fraction_bits) - 1)) < doubt) {
            result = LOAD_ELEMENT(table, uint(qa * 256 + qb), 1u, false);
        }
        results |= result << bit;
    }
    return results;
}

uvec4 combine(uvec4 a, uvec4 b) {
    a ^= sign_bits;
    b ^= sign_bits;
    return sign_bits ^ uvec4(
        add_lanes(a.x, b.x), add_lanes(a.y, b.y), add_lanes(a.z, b.z), add_lanes(a.w, b.w));
}
