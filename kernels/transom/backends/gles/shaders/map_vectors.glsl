// For shaders that compute 16 bytes of output at once.

#include "packed.glsl"
#include "rows.glsl"

layout(std430, binding = 0) buffer Output { uvec4 outputs[]; };

uvec4 compute_vector(uvec4 at);

void fill_unit(uint index) {
    Unit unit = locate_unit(index, 16u);
    int start = -unit.first << element_log2;
    int end = (row_length - unit.first) << element_log2;
    uvec4 value = compute_vector(unit.at);
    uint slot = unit.at.x >> 4;
    if (start <= 0 && end >= 16) {
        outputs[slot] = value;
    } else {
        uvec4 mask = leading_bytes(end) & ~leading_bytes(max(start, 0));
        MERGE(outputs[slot].x, value.x, mask.x)
        MERGE(outputs[slot].y, value.y, mask.y)
        MERGE(outputs[slot].z, value.z, mask.z)
        MERGE(outputs[slot].w, value.w, mask.w)
    }
}
