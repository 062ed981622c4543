// Moving single units of 1, 2, 4, 8 or 16 bytes, whose size is known only at run time.

#include "quads.cl"

INLINE uint4 load_unit(global const uchar *buffer, uint size, uint at) {
  if (size >= 8) return load_aligned(buffer, size / 4, at);
  return (uint4)(load_bits(buffer, size, at), 0, 0, 0);
}

INLINE void store_unit(global uchar *buffer, uint size, uint at, uint4 bits) {
  if (size == 16)
    ELEMENTS(uint4, buffer)[at] = bits;
  else if (size == 8)
    ELEMENTS(uint2, buffer)[at] = bits.xy;
  else
    store_bits(buffer, size, at, bits.x);
}
