// The first level of a sum of bytes that lie in aligned vectors.
//
// A team shares a line of vectors, and member m takes vectors m, m + team size, and so on. Along
// rows it stores one total for all their bytes, and otherwise one for each byte of a vector.

#include "grid.glsl"
#include "wide.glsl"

layout(std430, binding = 0) writeonly buffer Totals { uvec2 totals[]; };
layout(std430, binding = 1) readonly buffer Source { uvec4 source[]; };

uniform uint line_length;
uniform uint pitch;      // bytes from one vector of a line to the next
uniform uint team_size;  // leaves a member so few vectors that its sums fit 16 bits
uniform bool along_rows;
uniform bool is_signed;

const uint IN_FLIGHT = 8u;

void main() {
    if (invocation_index() >= grid_size) return;
    uvec4 at = locate(invocation_index());  // z is the member
    uint steps = (line_length - at.z + team_size - 1u) / team_size;
    uint flip = is_signed ? 0x80808080u : 0u;  // adds 128 to each byte
    uvec4 even = uvec4(0u), odd = uvec4(0u);   // two sums to a word
    for (uint first = 0u; first < steps; first += IN_FLIGHT) {
        uvec4 vectors[IN_FLIGHT];
        for (uint i = 0u; i < IN_FLIGHT; ++i) {
            vectors[i] = source[(at.y + min(first + i, steps - 1u) * team_size * pitch) >> 4];
        }
        for (uint i = 0u; i < IN_FLIGHT; ++i) {
            uint wanted = first + i < steps ? 0x00FF00FFu : 0u;
            even += (vectors[i] ^ flip) & wanted;
            odd += (vectors[i] ^ flip) >> 8 & wanted;
        }
    }

    ivec4 whole = ivec4(0);
    for (uint word = 0u; word < 4u; ++word) {
        uvec4 lanes = uvec4(even[word], odd[word], even[word] >> 16, odd[word] >> 16) & 0xFFFFu;
        ivec4 sums = ivec4(lanes) - int(steps * (flip & 0xFFu));
        whole += sums;
        if (along_rows) continue;
        for (uint i = 0u; i < 4u; ++i) totals[(at.x >> 3) + 4u * word + i] = widen(sums[i]);
    }
    if (along_rows) totals[at.x >> 3] = widen(whole.x + whole.y + whole.z + whole.w);
}
