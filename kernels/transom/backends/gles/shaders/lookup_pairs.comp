// Replaces each pair of bytes by entry 256 * a + b of a table.

#include "map_pairs.glsl"

layout(std430, binding = 3) readonly buffer Table { uint table[]; };

uniform uint sign_bits;  // the table counts from the type's lowest value

uvec4 combine(uvec4 a, uvec4 b) {
    uvec4 results = uvec4(0u);
    for (int bit = 0; bit < 32; bit += 8) {
        uvec4 entries = ((a ^ sign_bits) >> bit & 0xFFu) * 256u + ((b ^ sign_bits) >> bit & 0xFFu);
        results |= GATHER_BYTES(table, entries) << bit;
    }
    return results ^ sign_bits;
}
