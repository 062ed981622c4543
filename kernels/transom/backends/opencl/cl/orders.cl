// The sizes that fix the bits of float sums. ops/linalg/slabs.py and ops/summation.py define them.

#define SLAB_BITS 8
#define SLAB (1 << SLAB_BITS)
#define BLOCK 4096
#define PARTIALS 32
