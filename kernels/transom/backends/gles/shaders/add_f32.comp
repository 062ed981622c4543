// The IEEE sum of f32 lanes.

#include "map_pairs.glsl"
#include "soft_float.glsl"

uvec4 combine(uvec4 a, uvec4 b) {
    return uvec4(f32_add(a.x, b.x), f32_add(a.y, b.y), f32_add(a.z, b.z), f32_add(a.w, b.w));
}
