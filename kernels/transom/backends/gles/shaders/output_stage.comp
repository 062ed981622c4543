// Adds the bias to sums of 32 or 64 bits, and then keeps them, scales them to f32 or requantizes them.

#include "map_elements.glsl"
#include "soft_float.glsl"

layout(std430, binding = 1) readonly buffer Sums { int sums[]; };
layout(std430, binding = 2) readonly buffer Bias { int bias[]; };
// A multiplier and a shift, or an f32 scale and offset.
layout(std430, binding = 3) readonly buffer Factors { ivec2 factors[]; };

uniform bool has_bias;
uniform bool in_floats;
uniform bool wide_sums;
uniform bool wide_bias;
uniform int zero_point;
uniform ivec2 bounds;

// Past 2^20 every result is clamped anyway, and below it the zero point cannot overflow.
int fixed_point_steps(uvec2 total, int multiplier, int shift) {
    if (shift < 0) total = widen(wide_saturate(wide_left(widen(wide_saturate(total)), -shift)));
    // Apart, the products of the lowest 31 bits and of the rest fit 64 bits.
    uvec2 upper = uvec2(wide_right(total, 31).x, int(total.y) >> 31);
    uvec2 lower = wide_add(wide_product(total.x & 0x7FFFFFFFu, uint(multiplier)), uvec2(1u << 30, 0u));
    uvec2 scaled = wide_add(wide_multiply(upper, widen(multiplier)), wide_right(lower, 31));
    uvec2 size = wide_abs(scaled);
    if (shift > 0) size = wide_right(wide_add(wide_right(size, shift - 1), uvec2(1u, 0u)), 1);
    int steps = int(size.y == 0u ? min(size.x, 1u << 20) : 1u << 20);
    return wide_is_negative(scaled) ? -steps : steps;
}

uint compute_element(uvec4 at) {
    uvec4 slot = at >> 2;
    uvec2 total = wide_sums ? uvec2(sums[slot.y], sums[slot.y + 1u]) : widen(sums[slot.y]);
    if (has_bias) {
        uvec2 addend = wide_bias ? uvec2(bias[slot.z], bias[slot.z + 1u]) : widen(bias[slot.z]);
        uvec2 wrapped = wide_add(total, addend);
        bool overflows = int((wrapped.y ^ total.y) & (wrapped.y ^ addend.y)) < 0;
        total = overflows ? uvec2(~0u, 0x7FFFFFFFu) ^ uint(int(total.y) >> 31) : wrapped;
    }
    if (wide_output) return word_of(total, at);
    ivec2 factor = factors[at.w >> 3];
    int steps;
    if (in_floats) {
        uint value = f32_add(f32_multiply(f32_from_wide(total), uint(factor.x)), uint(factor.y));
        if (element_log2 == 2u) return value;
        steps = f32_round(value, TIES_TO_EVEN);
    } else {
        if (element_log2 == 2u) return uint(wide_saturate(total));
        steps = fixed_point_steps(total, factor.x, factor.y);
    }
    return uint(clamp(steps + zero_point, bounds.x, bounds.y));
}
