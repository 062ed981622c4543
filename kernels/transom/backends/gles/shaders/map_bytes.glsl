// For shaders that treat each byte of one input alike.

#include "map_vectors.glsl"

layout(std430, binding = 1) readonly buffer Source { uvec4 source[]; };

uvec4 transform(uvec4 bytes);

uvec4 compute_vector(uvec4 at) {
    uvec4 bytes;
    LOAD_VECTOR(bytes, source, at.y);
    return transform(steps.y == 0u ? uvec4((bytes.x & 0xFFu) * 0x01010101u) : bytes);
}
