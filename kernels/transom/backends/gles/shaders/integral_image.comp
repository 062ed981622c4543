// Fills one column of one band of rows. A pixel's sum is what lies above the band, plus, for each
// row of the band so far, what lies left of its 16-pixel strip and its own part of the strip.

#include "grid.glsl"
#include "packed.glsl"
#include "sums.glsl"

layout(std430, binding = 0) writeonly buffer Output { uint outputs[]; };
layout(std430, binding = 1) readonly buffer Image { uvec4 pixels[]; };
layout(std430, binding = 2) readonly buffer Left { uint left[]; };  // a sum per row and strip
layout(std430, binding = 3) readonly buffer Top { uint top[]; };    // a sum per band and column

uniform uint height;
uniform uint width;
uniform uint band_height;
uniform uint bands;
uniform bool continues;  // rows lie above the first band too
uniform uvec4 row_steps;
uniform uint column_step;

uint sum_bytes(uvec4 bytes) {
    uvec4 pairs = (bytes & 0x00FF00FFu) + (bytes >> 8 & 0x00FF00FFu);
    uint halves = pairs.x + pairs.y + pairs.z + pairs.w;
    return (halves & 0xFFFFu) + (halves >> 16);
}

void main() {
    uint index = invocation_index();
    if (index >= grid_size) return;
    uint column = index % width, band = index / width % bands, strip = column >> 4;
    uint first_row = band * band_height;
    uvec4 at = locate(index / width / bands);
    at += uvec4(column * column_step, strip * 16u, (strip - 1u) * sum_size, column * sum_size);
    at += uvec4(uvec3(first_row), band - 1u) * row_steps;

    uvec4 own_part = leading_bytes(int(column & 15u) + 1);
    uvec2 sum = band != 0u || continues ? LOAD_SUM(top, at.w) : uvec2(0u);
    for (uint rows = min(band_height, height - first_row); rows > 0u; --rows, at += row_steps) {
        uvec4 bytes;
        LOAD_VECTOR(bytes, pixels, at.y);
        sum = wide_add(sum, uvec2(sum_bytes(bytes & own_part), 0u));
        if (strip != 0u) sum = wide_add(sum, LOAD_SUM(left, at.z));
        STORE_SUM(outputs, at.x, sum);
    }
}
