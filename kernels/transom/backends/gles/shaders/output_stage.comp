// Adds the bias to 32-bit sums, and then keeps them, scales them to f32 or requantizes them.

#include "map_elements.glsl"
#include "soft_float.glsl"

layout(std430, binding = 1) readonly buffer Sums { int sums[]; };
layout(std430, binding = 2) readonly buffer Bias { int bias[]; };
// A multiplier and a shift, or an f32 scale.
layout(std430, binding = 3) readonly buffer Factors { ivec2 factors[]; };

uniform bool has_bias;
uniform bool is_float;
uniform int zero_point;
uniform ivec2 bounds;

int requantize(int sum, int multiplier, int shift) {
    int left = max(-shift, 0), right = max(shift, 0);
    int raised = sum << left;
    raised = raised >> left == sum ? raised : sum >> 31 ^ 0x7FFFFFFF;
    int high, low;
    imulExtended(raised, multiplier, high, low);
    int scaled = int(wide_right(wide_add(uvec2(low, high), uvec2(1u << 30, 0u)), 31).x);
    // Past 2^20 every result is clamped anyway, and below it the zero point cannot overflow.
    int size = int(min((uint(abs(scaled)) + (1u << right >> 1)) >> right, 1u << 20));
    return clamp((scaled < 0 ? -size : size) + zero_point, bounds.x, bounds.y);
}

uint compute_element(uvec4 at) {
    int sum = sums[at.y >> 2];
    if (has_bias) sum = wide_saturate(wide_add(widen(sum), widen(bias[at.z >> 2])));
    if (is_float) return f32_multiply(f32_from_int(sum), uint(factors[at.w >> 3].x));
    if (element_log2 == 2u) return uint(sum);
    ivec2 factor = factors[at.w >> 3];
    return uint(requantize(sum, factor.x, factor.y));
}
