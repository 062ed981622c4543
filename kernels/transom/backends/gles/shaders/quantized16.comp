// quantize(fma(a, a's scale, real(b))) on 16-bit lanes.
//
// Soft floats are slow, so each result is first computed without the definition's roundings, with
// 32 bits of fraction. That settles it unless those roundings could take it across a tie. Each is
// at most 2^-24 of what it rounds: b's term once, the sum twice, and the sum with its zero point.

#include "map_pairs.glsl"
#include "soft_float.glsl"

uniform uint sign_bits;    // flipping them makes signed lanes unsigned, in the same order
uniform int b_zero_point;  // of those unsigned lanes; a is symmetric
uniform int zero_point;
uniform ivec2 bounds;
uniform uvec3 scales;  // in f32: a's, b's and the reciprocal of the output's
uniform ivec2 slopes;  // a's and b's, times that reciprocal, times 2^32 / gain
uniform int gain;
uniform uint least_margin;  // for the slopes' own rounding, and for adding the zero point

const uint HALF = 0x80000000u;
const uint ROUNDING = 257u;  // 2^-24 as a fraction, with room for errors of the errors

uint exact_result(uint a, uint b) {
    uint real = f32_multiply(f32_from_int(int(b) - b_zero_point), scales.y);
    real = f32_fma(f32_from_int(int(a) - 32768), scales.x, real);
    uint stored = f32_add(f32_multiply(real, scales.z), f32_from_int(zero_point));
    return uint(clamp(f32_round(stored, TIES_TO_EVEN), bounds.x, bounds.y));
}

// Bit i of `doubts` is set if component i needs the exact result.
uvec4 estimate(uvec4 a, uvec4 b, out uint doubts) {
    ivec4 a_whole, a_fraction, b_whole, b_fraction;
    imulExtended((ivec4(a) - 32768) * gain, ivec4(slopes.x), a_whole, a_fraction);
    imulExtended((ivec4(b) - b_zero_point) * gain, ivec4(slopes.y), b_whole, b_fraction);
    uvec4 carry, fraction = uaddCarry(uvec4(a_fraction), uvec4(b_fraction), carry);
    ivec4 nearest = a_whole + b_whole + ivec4(carry + (fraction >> 31));
    nearest = clamp(nearest, bounds.x - zero_point, bounds.y - zero_point);

    uvec4 margin = uvec4(abs(b_whole) + 2 * abs(nearest) + 3) * ROUNDING + least_margin;
    bvec4 is_close = lessThan(fraction - HALF + margin, 2u * margin);
    uvec4 bits = uvec4(is_close) * uvec4(1u, 2u, 4u, 8u);
    doubts = gain != 0 ? bits.x | bits.y | bits.z | bits.w : 15u;
    return uvec4(nearest + zero_point) & 0xFFFFu;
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
