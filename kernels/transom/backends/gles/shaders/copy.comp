// Copies rows of bytes.

#include "map_bytes.glsl"

uvec4 transform(uvec4 bytes) {
    return bytes;
}
