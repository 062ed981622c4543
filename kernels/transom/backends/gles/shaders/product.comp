// A 64 x 64 tile of the product of two 8-bit matrices, less their zero points, in 32 bits.
//
// GPUs multiply floats faster than integers. Up to 256 products of 9-bit factors sum to a whole
// number below 2^24, which f32 holds exactly in any order and rounding mode, fused or not.

#include "grid.glsl"
#include "packed.glsl"

layout(std430, binding = 0) buffer Output { uint outputs[]; };
layout(std430, binding = 1) readonly buffer A { uint a_words[]; };
layout(std430, binding = 2) readonly buffer B { uint b_words[]; };

uniform uvec2 extent;  // rows and columns
uniform uvec2 tiles;
uniform uint depth;
uniform uvec2 output_steps;
uniform uvec2 a_steps;  // from line to line (a's rows, b's columns), and along the depth
uniform uvec2 b_steps;
uniform uvec2 sign_bits;    // flipping them makes a's and b's bytes unsigned
uniform ivec2 zero_points;  // of those unsigned bytes
uniform bool accumulates;   // the output holds the sums of earlier depths

const uint EXACT_DEPTH = 256u, SLICE_DEPTH = 16u, QUADS = 16u;
const uint PITCH = QUADS + 1u;  // spreads a column of the slice over the memory banks

shared vec4 a_slice[SLICE_DEPTH * PITCH];
shared vec4 b_slice[SLICE_DEPTH * PITCH];

// The quad of lines and the depth that `item` loads, so that neighbours read neighbouring bytes.
uvec2 assign(uint item, uvec2 steps) {
    uvec2 place = uvec2(item % 16u, item / 16u);
    return steps.x < steps.y ? place : place.yx;
}

// Places past the matrix read its last line or depth instead.
uvec4 quad_addresses(uint start, uvec2 steps, uint line, uint lines, uint k) {
    uvec4 quad = min(line + uvec4(0u, 1u, 2u, 3u), lines - 1u);
    return start + quad * steps.x + min(k, depth - 1u) * steps.y;
}

void load_slices(uvec4 at, uvec2 corner, uint k) {
    for (uint item = gl_LocalInvocationIndex; item < SLICE_DEPTH * QUADS; item += 128u) {
        uvec2 i = assign(item, a_steps), j = assign(item, b_steps);
        uvec4 a_at = quad_addresses(at.y, a_steps, corner.x + 4u * i.x, extent.x, k + i.y);
        uvec4 b_at = quad_addresses(at.z, b_steps, corner.y + 4u * j.x, extent.y, k + j.y);
        ivec4 a = ivec4(GATHER_BYTES(a_words, a_at) ^ sign_bits.x) - zero_points.x;
        ivec4 b = ivec4(GATHER_BYTES(b_words, b_at) ^ sign_bits.y) - zero_points.y;
        a_slice[i.y * PITCH + i.x] = k + i.y < depth ? vec4(a) : vec4(0.0);
        b_slice[j.y * PITCH + j.x] = vec4(b);
    }
}

void main() {
    uint tile = group_index(), tile_row = tile / tiles.y;
    uvec2 corner = 64u * uvec2(tile_row % tiles.x, tile % tiles.y);
    uvec4 at = locate(tile_row / tiles.x);
    // Each invocation sums two quads of rows by one quad of columns.
    uvec2 quad = uvec2(gl_LocalInvocationIndex / QUADS * 2u, gl_LocalInvocationIndex % QUADS);
    uvec2 first = corner + 4u * quad;
    ivec2 inside = min(ivec2(extent) - ivec2(first), ivec2(8, 4));
    uint used_depth = inside.x > 0 && inside.y > 0 ? SLICE_DEPTH : 0u;

    ivec4 sums[8];
    for (int row = 0; row < 8; ++row) sums[row] = ivec4(0);
    for (uint block = 0u; block < depth; block += EXACT_DEPTH) {
        mat4 upper = mat4(0.0), lower = mat4(0.0);
        for (uint k = block; k < min(block + EXACT_DEPTH, depth); k += SLICE_DEPTH) {
            load_slices(at, corner, k);
            memoryBarrierShared();
            barrier();
            for (uint level = 0u; level < used_depth * PITCH; level += PITCH) {
                vec4 b = b_slice[level + quad.y];
                upper += outerProduct(b, a_slice[level + quad.x]);
                lower += outerProduct(b, a_slice[level + quad.x + 1u]);
            }
            barrier();
        }
        for (int row = 0; row < 4; ++row) {
            sums[row] += ivec4(upper[row]);
            sums[row + 4] += ivec4(lower[row]);
        }
    }

    for (int row = 0; row < inside.x; ++row) {
        for (int column = 0; column < inside.y; ++column) {
            uvec2 offsets = (first + uvec2(row, column)) * output_steps;
            uint slot = (at.x + offsets.x + offsets.y) >> 2;
            outputs[slot] = uint(sums[row][column]) + (accumulates ? outputs[slot] : 0u);
        }
    }
}
