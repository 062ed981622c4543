// Repeats one word, whose lanes all hold the same element.

#include "map_vectors.glsl"

uniform uint word;

uvec4 compute_vector(uvec4 at) {
    return uvec4(word);
}
