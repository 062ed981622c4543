// The first extreme. A total is uvec2(~index, rank), so the largest one is the answer.

#include "fold.glsl"
#include "ranking.glsl"
#include "wide.glsl"

// Where the source holds the extremes of chunks: the index of each within its chunk.
layout(std430, binding = 2) readonly buffer Indices { uint indices[]; };

uniform bool zeros_tie;
uniform uint chunks;  // along the chunked axis; 0 if the source holds the elements themselves
uniform uint chunk_elements;
uniform uint axis_elements;

uvec2 identity() {
    return uvec2(0u);
}

uvec2 lift(uint element, uint position, uvec4 at) {
    if (chunks != 0u) {
        uint start = position / chunks * axis_elements + position % chunks * chunk_elements;
        position = start + indices[at.z >> 2];
    }
    return uvec2(~position, rank_of(zeros_tie && element == sign_bit ? 0u : element));
}

uvec2 fold(uvec2 a, uvec2 b) {
    return wide_less(a, b) ? b : a;
}
