// Corrects a product of stored values for the zero points.

#include "map_elements.glsl"
#include "wide.glsl"

layout(std430, binding = 1) readonly buffer Products { int products[]; };
layout(std430, binding = 2) readonly buffer RowSums { int row_sums[]; };
layout(std430, binding = 3) readonly buffer ColumnSums { int column_sums[]; };

uniform int a_zero_point;
uniform int b_zero_point;
uniform uvec2 constant;

uint compute_element(uvec4 at) {
    uvec4 slot = at >> 2;
    uvec2 excess = wide_add(wide_multiply(widen(a_zero_point), widen(column_sums[slot.w])),
                            wide_multiply(widen(b_zero_point), widen(row_sums[slot.z])));
    return word_of(wide_subtract(wide_add(widen(products[slot.y]), constant), excess), at);
}
