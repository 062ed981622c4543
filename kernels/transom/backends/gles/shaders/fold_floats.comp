// Sums, sums of squares and products in f32, which is a total's low word.

#include "fold.glsl"
#include "soft_float.glsl"

uniform bool is_float;
uniform bool squares;
uniform bool multiplies;
uniform uint scale;  // in f32, of a quantized source
uniform int zero_point;

uvec2 identity() {
    return uvec2(multiplies ? F32_ONE : 0u, 0u);
}

uvec2 lift(uint element, uint position, uvec4 at) {
    if (source_size == 1u) {
        element = f32_multiply(f32_from_int(int(element) - zero_point), scale);
    } else if (!is_float) {
        element = f32_from_wide(is_signed ? widen(int(element)) : uvec2(element, 0u));
    } else if (source_size == 2u) {
        element = float_convert(F16, F32, element);
    }
    if (squares) element = f32_multiply(element, element);
    return uvec2(element, 0u);
}

uvec2 fold(uvec2 a, uvec2 b) {
    if (multiplies) return uvec2(f32_multiply(a.x, b.x), 0u);
    return uvec2(f32_add(a.x, b.x), 0u);
}
