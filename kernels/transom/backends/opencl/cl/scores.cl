// Scores of any type as integers in the same order, which need none of a device's floats.

#include "quads.cl"

// The zeros of floats tie, and a NaN gives `nan`.
INLINE int key_at(global const uchar *scores, Type type, uint at, int nan) {
  const uint bits = load_bits(scores, type.size, at);
  if (type.kind != FLOAT) return type.kind == SIGNED && type.size == 2 ? (short)bits : as_int(bits);
  const int size = bits & INT_MAX;
  return size > 0x7f800000 ? nan : bits >> 31 ? -size : size;
}
