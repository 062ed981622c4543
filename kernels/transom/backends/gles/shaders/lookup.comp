// Replaces each byte by its entry in a table.

#include "map_bytes.glsl"

layout(std430, binding = 2) readonly buffer Table { uint table[]; };

uvec4 transform(uvec4 bytes) {
    uvec4 results = uvec4(0u);
    for (int bit = 0; bit < 32; bit += 8) {
        uvec4 keys = bytes >> bit & 0xFFu;
        results |= uvec4(table[keys.x], table[keys.y], table[keys.z], table[keys.w]) << bit;
    }
    return results;
}
