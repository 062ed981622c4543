// Turns the totals of a fold into results.

#include "map_elements.glsl"
#include "ranking.glsl"
#include "soft_float.glsl"

layout(std430, binding = 1) readonly buffer Totals { uvec2 totals[]; };

uniform uint rule;
uniform uvec2 constants;  // each rule says what they are
uniform ivec2 bounds;
uniform uint scale;  // in f32, of a quantized input

int quantized_result(uvec2 total) {
    if (rule == QUANTIZED_SUM) return wide_saturate(wide_subtract(total, constants));  // (n - 1) z
    uint mean = f32_multiply(f32_from_wide(total), constants.x);  // A and B
    return f32_round(f32_add(mean, constants.y), TIES_TO_EVEN);
}

// The bits of the float nearest to total / n, by long division. An f32 has the low word.
uvec2 float_mean(uvec2 total) {
    if (total == uvec2(0u)) return total;
    uvec2 quotient = wide_divide(wide_abs(total), constants);
    uvec2 rest = wide_subtract(wide_abs(total), wide_multiply(quotient, constants));
    int exponent = 62;
    for (; quotient.y < 1u << 30; --exponent) {
        rest = wide_left(rest, 1);
        bool fits = !wide_less(rest, constants);
        rest = fits ? wide_subtract(rest, constants) : rest;
        quotient = wide_left(quotient, 1) | uvec2(fits, 0u);
    }
    quotient.x |= uint(rest != uvec2(0u));  // breaks what would look like a tie
    uint sign_bit = total.y & F32.sign_bit;
    if (rule == F32_MEAN) return uvec2(sign_bit | join_wide(127 + exponent, quotient), 0u);
    uvec2 rounded = wide_right(wide_add(quotient, uvec2(511u + (quotient.x >> 10 & 1u), 0u)), 10);
    return rounded + uvec2(0u, sign_bit | uint(1022 + exponent) << 20);  // the leading one adds 1
}

uint compute_element(uvec4 at) {
    uvec2 total = totals[at.y >> 3];
    if (rule == SCALED) return word_of(wide_multiply(total, widen(int(constants.x))), at);
    if (rule == EXTREME) return element_of(total.y);
    if (rule == INDEX) return ~total.x;
    if (rule == F32_MEAN || rule == F64_MEAN) {
        return float_mean(total)[rule == F64_MEAN ? at.x >> 2 & 1u : 0u];
    }
    if (rule == REAL_SUM) {
        return f32_multiply(f32_from_wide(wide_subtract(total, constants)), scale);  // n z
    }
    if (rule == REAL_PRODUCT) return is_nan(F32, total.x) ? 0u : total.x;
    if (rule == INTEGER_MEAN) {
        uint size = wide_divide(wide_abs(total), constants).x;  // n
        return wide_is_negative(total) ? 0u - size : size;
    }
    int stored;
    if (rule == QUANTIZED_SUM || rule == QUANTIZED_MEAN) {
        stored = quantized_result(total);
    } else {
        uint quotient = f32_divide(total.x, constants.x);  // n, or 1, or the scale and zero point
        if (rule == FLOAT) return element_log2 == 1u ? float_convert(F32, F16, quotient) : quotient;
        stored = (is_nan(F32, quotient) ? 0 : f32_round(quotient, TIES_AWAY)) + int(constants.y);
    }
    return uint(clamp(stored, bounds.x, bounds.y));
}
