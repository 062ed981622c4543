// The IEEE sum of f32 lanes, or of f16 lanes if HALVES is 1.

#include "map_pairs.glsl"
#include "soft_float.glsl"

uint add_lanes(uint a, uint b) {
#if HALVES
    return float_add(F16, a & 0xFFFFu, b & 0xFFFFu) | float_add(F16, a >> 16, b >> 16) << 16;
#else
    return float_add(F32, a, b);
#endif
}

uvec4 combine(uvec4 a, uvec4 b) {
    return uvec4(
        add_lanes(a.x, b.x), add_lanes(a.y, b.y), add_lanes(a.z, b.z), add_lanes(a.w, b.w));
}
