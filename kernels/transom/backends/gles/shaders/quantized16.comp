// quantize(fma(a, a's scale, real(b))) on 16-bit lanes.
//
// Soft floats are slow, so the device's floats estimate each result, and settle it unless it lies
// close to a tie. In any rounding mode, the estimate and the definition together are off by at
// most 8 * 2^-24 of the terms' sizes.

#include "map_pairs.glsl"
#include "soft_float.glsl"

uniform uint sign_bits;    // flipping them makes signed lanes unsigned, in the same order
uniform int b_zero_point;  // of those unsigned lanes; a is symmetric
uniform int zero_point;
uniform ivec2 bounds;
uniform uvec3 scales;  // in f32: a's, b's and the reciprocal of the output's
uniform uvec2 slopes;  // in f32: a's and b's, times that reciprocal
uniform bool trusts_estimates;

const float ERROR_BOUND = 9.0 / 16777216.0;  // with room for errors of the errors

uint exact_result(uint a, uint b) {
    uint real = f32_multiply(f32_from_int(int(b) - b_zero_point), scales.y);
    real = f32_fma(f32_from_int(int(a) - 32768), scales.x, real);
    uint stored = f32_add(f32_multiply(real, scales.z), f32_from_int(zero_point));
    return uint(clamp(f32_round(stored, TIES_TO_EVEN), bounds.x, bounds.y));
}

// Bit i of `doubts` is set if component i needs the exact result.
uvec4 estimate(uvec4 a, uvec4 b, out uint doubts) {
    vec4 a_term = vec4(ivec4(a) - 32768) * uintBitsToFloat(slopes.x);
    vec4 b_term = vec4(ivec4(b) - b_zero_point) * uintBitsToFloat(slopes.y);
    vec4 value = clamp(a_term + b_term + float(zero_point), float(bounds.x), float(bounds.y));
    vec4 nearest = roundEven(value), sizes = abs(a_term) + abs(b_term) + float(zero_point);
    vec4 farthest = abs(value - nearest) + sizes * ERROR_BOUND;
    uvec4 bits = uvec4(greaterThanEqual(farthest, vec4(0.5))) * uvec4(1u, 2u, 4u, 8u);
    doubts = trusts_estimates ? bits.x | bits.y | bits.z | bits.w : 15u;
    return uvec4(ivec4(nearest)) & 0xFFFFu;
}

uvec4 combine(uvec4 a, uvec4 b) {
    a ^= sign_bits;
    b ^= sign_bits;
    uint low_doubts, high_doubts;
    uvec4 results = estimate(a & 0xFFFFu, b & 0xFFFFu, low_doubts);
    results |= estimate(a >> 16, b >> 16, high_doubts) << 16;
    for (uint doubts = low_doubts | high_doubts << 4; doubts != 0u; doubts &= doubts - 1u) {
        int word = findLSB(doubts) & 3, bit = findLSB(doubts) / 4 * 16;
        uint exact = exact_result(a[word] >> bit & 0xFFFFu, b[word] >> bit & 0xFFFFu);
        results[word] = bitfieldInsert(results[word], exact, bit, 16);
    }
    return results;
}
