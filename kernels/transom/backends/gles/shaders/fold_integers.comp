// Sums, sums of squares and products that wrap at 64 bits.

#include "fold.glsl"
#include "wide.glsl"

uniform bool squares;
uniform bool multiplies;

uvec2 identity() {
    return uvec2(multiplies, 0u);
}

uvec2 lift(uint element, uint position, uvec4 at) {
    uvec2 value = is_signed ? widen(int(element)) : uvec2(element, 0u);
    return squares ? wide_multiply(value, value) : value;
}

uvec2 fold(uvec2 a, uvec2 b) {
    if (multiplies) return wide_multiply(a, b);
    return wide_add(a, b);
}
