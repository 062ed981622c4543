// Sums of 4 or 8 bytes in a buffer of words. In registers both are wide.

#include "wide.glsl"

uniform uint sum_size;

#define LOAD_SUM(words, at) uvec2(words[(at) >> 2], sum_size == 8u ? words[((at) >> 2) + 1u] : 0u)
#define STORE_SUM(words, at, sum) \
    words[(at) >> 2] = sum.x; \
    if (sum_size == 8u) words[((at) >> 2) + 1u] = sum.y
