// The IEEE sum of f16 lanes.
//
// Finite halves are normal f32 values. Their f32 sum is exact unless one is too small to change
// the other in f16, so the device's rounding mode cannot matter; integers do the rounding to f16.

#include "map_pairs.glsl"

const uint SIGN = 0x8000u, INFINITY = 0x7C00u, QUIET_NAN = 0x7E00u;
const uint SIGNS = 0x80008000u;
const uint REBIAS = (127u - 15u) << 23;
const float LEAST_NORMAL = 1.0 / 16384.0;

// Moving the bits gives a subnormal half a leading one, which the second term takes out again.
vec4 widen(uvec4 sizes) {
    vec4 moved = uintBitsToFloat(sizes * 8192u + REBIAS);
    return min(moved, 2.0 * moved - LEAST_NORMAL);
}

uvec4 narrow(vec4 size) {
    uvec4 moved = floatBitsToUint(max(size, 0.5 * size + 0.5 * LEAST_NORMAL)) - REBIAS;
    return min((moved + 0xFFFu + (moved >> 13 & 1u)) >> 13, INFINITY);
}

// The size of a sum, from its terms' sizes. The top bit of `opposed` is set if their signs differ.
uvec4 add_sizes(uvec4 a, uvec4 b, uvec4 opposed) {
    vec4 term = uintBitsToFloat(floatBitsToUint(widen(b)) | opposed & 0x80000000u);
    return narrow(abs(widen(a) + term));
}

// Takes the low halves of its arguments.
uvec4 mend_non_finite(uvec4 sum, uvec4 a, uvec4 b) {
    uvec4 a_size = a & 0x7FFFu, b_size = b & 0x7FFFu;
    uvec4 larger = mix(a, b, lessThan(a_size, b_size));
    larger = mix(larger, uvec4(QUIET_NAN), equal((a ^ b) & 0xFFFFu, uvec4(SIGN)));
    return mix(larger, sum, lessThan(max(a_size, b_size), uvec4(INFINITY))) & 0xFFFFu;
}

uvec4 combine(uvec4 a, uvec4 b) {
    uvec4 a_sizes = a & ~SIGNS, b_sizes = b & ~SIGNS;
    // The larger term gives the sign, and of two equal ones a positive one does.
    uvec4 a_leads = (a | SIGNS) - b_sizes - ((a & SIGNS) >> 15);
    uvec4 sums = (a & a_leads | b & ~a_leads) & SIGNS;
    sums += add_sizes(a & 0x7FFFu, b & 0x7FFFu, (a ^ b) << 16);
    sums += add_sizes(a_sizes >> 16, b_sizes >> 16, a ^ b) << 16;
    // Adding 1 to an exponent of all ones carries into the sign's place.
    uvec4 carries = a_sizes + 0x04000400u | b_sizes + 0x04000400u;
    if (((carries.x | carries.y | carries.z | carries.w) & SIGNS) == 0u) return sums;
    return mend_non_finite(sums, a, b) | mend_non_finite(sums >> 16, a >> 16, b >> 16) << 16;
}
