// Adds 8-bit quantized values. A table holds all 65,536 results, but scattered reads are slow, so
// it is read only if a fixed-point estimate lies close to a rounding boundary. The host has
// compared the estimate with the whole table to find how close.

#include "map_pairs.glsl"

layout(std430, binding = 3) readonly buffer Table { uint table[]; };

uniform uint sign_bits;  // flipping them makes signed bytes unsigned, in the same order
uniform ivec3 line;      // the estimate is line.x * a + line.y * b + line.z
uniform int fraction_bits;
uniform int doubt;  // a fraction below this needs the table

uvec4 look_up(uvec4 a, uvec4 b) {
    uvec4 results = uvec4(0u);
    for (int bit = 0; bit < 32; bit += 8) {
        uvec4 entries = (a >> bit & 0xFFu) * 256u + (b >> bit & 0xFFu);
        results |= GATHER_BYTES(table, entries) << bit;
    }
    return results;
}

uvec4 combine(uvec4 a, uvec4 b) {
    a ^= sign_bits;
    b ^= sign_bits;
    uvec4 results = uvec4(0u);
    ivec4 least_fraction = ivec4(doubt);
    for (int bit = 0; bit < 32; bit += 8) {
        ivec4 estimate = line.x * ivec4(a >> bit & 0xFFu) + line.z;
        estimate += line.y * ivec4(b >> bit & 0xFFu);
        results += uvec4(clamp(estimate >> fraction_bits, 0, 255)) << bit;
        least_fraction = min(least_fraction, estimate & ((1 << fraction_bits) - 1));
    }
    if (least_fraction != ivec4(doubt)) results = look_up(a, b);
    return results ^ sign_bits;
}
