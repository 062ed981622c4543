// Turns the totals of a fold into results.

#include "map_elements.glsl"
#include "ranking.glsl"
#include "soft_float.glsl"

layout(std430, binding = 1) readonly buffer Totals { uvec2 totals[]; };

uniform uint rule;
uniform uvec2 constants;  // each rule says what they are
uniform ivec2 bounds;

int quantized_result(uvec2 total) {
    if (rule == QUANTIZED_SUM) return wide_saturate(wide_subtract(total, constants));  // (n - 1) z
    uint mean = f32_multiply(f32_from_wide(total), constants.x);  // A and B
    return f32_round(f32_add(mean, constants.y), TIES_TO_EVEN);
}

uint compute_element(uvec4 at) {
    uvec2 total = totals[at.y >> 3];
    if (rule == SCALED) return word_of(wide_multiply(total, widen(int(constants.x))), at);
    if (rule == EXTREME) return element_of(total.y);
    if (rule == INDEX) return ~total.x;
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
