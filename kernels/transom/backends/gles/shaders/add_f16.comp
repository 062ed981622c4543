// The IEEE sum of f16 lanes.
//
// Finite halves are normal f32 values. Their f32 sum is exact unless one is too small to change
// the other in f16, so the device's rounding mode cannot matter; integers do the rounding to f16.

#include "map_pairs.glsl"

const uint SIGN = 0x8000u, INFINITY = 0x7C00u, QUIET_NAN = 0x7E00u;
const uint REBIAS = (127u - 15u) << 23;
const float LEAST_NORMAL = 1.0 / 16384.0;

// Moving the bits gives a subnormal half a leading one, which the second term takes out again.
vec4 widen(uvec4 halves) {
    vec4 moved = uintBitsToFloat((halves & 0x7FFFu) * 8192u + REBIAS);
    vec4 size = min(moved, 2.0 * moved - LEAST_NORMAL);
    return uintBitsToFloat(floatBitsToUint(size) | (halves & SIGN) << 16);
}

uvec4 narrow(vec4 size) {
    uvec4 moved = floatBitsToUint(max(size, 0.5 * size + 0.5 * LEAST_NORMAL)) - REBIAS;
    return min((moved + 0xFFFu + (moved >> 13 & 1u)) >> 13, INFINITY);
}

// Both of these take the low halves of their arguments.
uvec4 add_finite(uvec4 a, uvec4 b) {
    vec4 sum = widen(a) + widen(b);
    return narrow(abs(sum)) | (uvec4(lessThan(sum, vec4(0.0))) * SIGN | a & b & SIGN);
}

uvec4 mend_non_finite(uvec4 sum, uvec4 a, uvec4 b) {
    uvec4 a_size = a & 0x7FFFu, b_size = b & 0x7FFFu;
    uvec4 larger = mix(a, b, lessThan(a_size, b_size));
    larger = mix(larger, uvec4(QUIET_NAN), equal((a ^ b) & 0xFFFFu, uvec4(SIGN)));
    return mix(larger & 0xFFFFu, sum, lessThan(max(a_size, b_size), uvec4(INFINITY)));
}

uvec4 combine(uvec4 a, uvec4 b) {
    uvec4 low = add_finite(a, b), high = add_finite(a >> 16, b >> 16);
    // Adding 1 to an exponent of all ones carries into the sign's place.
    uvec4 carries = (a & 0x7C007C00u) + 0x04000400u | (b & 0x7C007C00u) + 0x04000400u;
    if (((carries.x | carries.y | carries.z | carries.w) & 0x80008000u) != 0u) {
        low = mend_non_finite(low, a, b);
        high = mend_non_finite(high, a >> 16, b >> 16);
    }
    return low | high << 16;
}
