// Whether each wrapped total differs from the true one: see `ReduceCheck`.

#include "map_elements.glsl"
#include "soft_float.glsl"

layout(std430, binding = 1) readonly buffer Wrapped { uvec2 wrapped[]; };
layout(std430, binding = 2) readonly buffer Rough { uint rough[]; };

const uint PAST_S64 = 0x5F200000u;  // 1.25 * 2^63

uint compute_element(uvec4 at) {
    uint total = rough[at.z >> 2], size = magnitude(F32, total);
    if (size == 0u || is_nan(F32, total)) return 0u;  // a product with a zero in it
    return uint(size > PAST_S64) | (total ^ wrapped[at.y >> 3].y) >> 31;
}
