// Numbers the invocations, and finds each one's place in up to four strided operands.
//
// Places are byte addresses, held together in a uvec4: x belongs to the output at binding 0, and
// y, z and w to the inputs at bindings 1, 2 and 3. They wrap, so "before the buffer" is a place.

layout(local_size_x = GROUP_SIZE) in;

uniform uint first_group;  // a large grid takes several dispatches
uniform uint grid_size;
uniform uvec4 origin;
uniform uint last_axis;
uniform uint sizes[MAX_AXES];  // innermost first
uniform uvec4 strides[MAX_AXES];

uint group_index() {
    return first_group + gl_WorkGroupID.x;
}

uint invocation_index() {
    return group_index() * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
}

// How far the element with a flat `index` over some axes lies from their start.
uvec4 displacement(uint index, uint innermost, uint outermost) {
    uvec4 total = uvec4(0u);
    for (uint axis = innermost; axis < outermost; ++axis) {
        uint rest = index / sizes[axis];
        total += (index - rest * sizes[axis]) * strides[axis];
        index = rest;
    }
    return total + index * strides[outermost];
}

uvec4 locate(uint index) {
    return origin + displacement(index, 0u, last_axis);
}
