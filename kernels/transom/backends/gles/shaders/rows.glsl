// Shares the rows of an output among invocations in aligned units: words or vectors. A row may
// start and end inside a unit, whose other bytes belong to someone else.

#include "grid.glsl"

uniform uint units_per_group;  // a multiple of the group's size
uniform uint units_per_row;
uniform int row_length;     // in elements
uniform uvec4 steps;        // bytes from one element of a row to the next
uniform uint element_log2;  // of the output's element size

struct Unit {
    uvec4 at;   // where its first lane lies in each operand
    int first;  // that lane's index in the row: negative if the row starts inside the unit
};

Unit locate_unit(uint index, uint unit_bytes) {
    uvec4 row = origin;
    if (units_per_row != grid_size) {
        uint row_index = index / units_per_row;
        index -= row_index * units_per_row;
        row = locate(row_index);
    }
    int first = int(index * unit_bytes - (row.x & (unit_bytes - 1u))) >> element_log2;
    return Unit(row + uint(first) * steps, first);
}

void fill_unit(uint index);

// A shader that defines HAS_SHARED_TABLE supplies this.
void load_shared_table();

// One that defines HAS_SHORTCUT supplies this: it may fill the invocation's first units by a
// quicker way, and returns the index of the next.
uint take_shortcut(uint index, uint end);

void main() {
    uint start = group_index() * units_per_group, end = min(start + units_per_group, grid_size);
    uint index = start + gl_LocalInvocationIndex;
#ifdef HAS_SHARED_TABLE
    load_shared_table();
    memoryBarrierShared();
    barrier();
#endif
#ifdef HAS_SHORTCUT
    index = take_shortcut(index, end);
#endif
    for (; index < end; index += gl_WorkGroupSize.x) fill_unit(index);
}

// Replaces the bits under `mask`, while other invocations may be replacing the rest.
#define MERGE(word, value, mask) \
    if ((mask) != 0u) { \
        atomicAnd(word, ~(mask)); \
        atomicOr(word, (value) & (mask)); \
    }
