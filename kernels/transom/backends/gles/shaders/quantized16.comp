// quantize(real(b)) for 16-bit values, or quantize(fma(a, a_scale, real(b))) for a sum.

#include "map_elements.glsl"
#include "soft_float.glsl"

layout(std430, binding = 1) readonly buffer A { uint a_words[]; };
layout(std430, binding = 2) readonly buffer B { uint b_words[]; };

uniform bool adds;
uniform bool is_signed;
uniform uint a_scale;  // these four are f32
uniform uint b_scale;
uniform uint reciprocal_scale;
uniform uint zero_point;
uniform int b_zero_point;
uniform ivec2 bounds;

uint compute_element(uvec4 at) {
    int b = int(LOAD_ELEMENT(b_words, at.z, 2u, is_signed)) - b_zero_point;
    uint real = f32_multiply(f32_from_int(b), b_scale);
    if (adds) {
        real = f32_fma(f32_from_int(int(LOAD_ELEMENT(a_words, at.y, 2u, true))), a_scale, real);
    }
    uint stored = float_add(F32, f32_multiply(real, reciprocal_scale), zero_point);
    return uint(clamp(f32_round(stored, TIES_TO_EVEN), bounds.x, bounds.y));
}
