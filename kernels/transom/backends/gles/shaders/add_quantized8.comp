// Adds 8-bit quantized values by a fixed-point estimate, which is right or one too high. The host
// has compared it with all 65,536 results, and gives a table of where it is too high.

#define HAS_SHARED_TABLE
#include "map_pairs.glsl"

layout(std430, binding = 3) readonly buffer Table { uint table[]; };

uniform uint sign_bits;  // flipping them makes signed bytes unsigned, in the same order
uniform ivec3 line;      // the estimate is line.x * a + line.y * b + line.z
uniform int fraction_bits;
uniform bool is_always_right;

const uint TABLE_WORDS = 65536u / 32u;

shared uint too_high[TABLE_WORDS];  // bit 256 * a + b

void load_shared_table() {
    if (is_always_right) return;
    for (uint i = gl_LocalInvocationIndex; i < TABLE_WORDS; i += gl_WorkGroupSize.x) {
        too_high[i] = table[i];
    }
}

uvec4 excess(uvec4 a, uvec4 b) {
    uvec4 ones = uvec4(0u);
    for (int bit = 0; bit < 32; bit += 8) {
        uvec4 at = (a >> bit & 0xFFu) * 8u + (b >> (bit + 5) & 7u);
        uvec4 words = uvec4(too_high[at.x], too_high[at.y], too_high[at.z], too_high[at.w]);
        ones += (words >> (b >> bit & 31u) & 1u) << bit;
    }
    return ones;
}

uvec4 combine(uvec4 a, uvec4 b) {
    a ^= sign_bits;
    b ^= sign_bits;
    uvec4 results = uvec4(0u);
    for (int bit = 0; bit < 32; bit += 8) {
        ivec4 estimate = line.x * ivec4(a >> bit & 0xFFu) + line.z;
        estimate += line.y * ivec4(b >> bit & 0xFFu);
        results += uvec4(clamp(estimate >> fraction_bits, 0, 255)) << bit;
    }
    if (!is_always_right) results -= excess(a, b);
    return results ^ sign_bits;
}
