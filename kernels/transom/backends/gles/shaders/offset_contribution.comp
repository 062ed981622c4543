// Corrects a product of stored values for the zero points. Everything wraps.

#include "map_elements.glsl"

layout(std430, binding = 1) readonly buffer Products { uint products[]; };
layout(std430, binding = 2) readonly buffer RowSums { uint row_sums[]; };
layout(std430, binding = 3) readonly buffer ColumnSums { uint column_sums[]; };

uniform uint a_zero_point;
uniform uint b_zero_point;
uniform uint constant;

uint compute_element(uvec4 at) {
    uvec4 slot = at >> 2;
    uint excess = a_zero_point * column_sums[slot.w] + b_zero_point * row_sums[slot.z];
    return products[slot.y] - excess + constant;
}
