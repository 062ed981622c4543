// What the users of fetched_product.cl build their products from.

#include "orders.cl"
#include "quads.cl"

// A group's share of a product.
typedef struct {
  uint rows;
  uint columns;  // of the whole product
  uint depth;
  uint number;     // among the groups that share these rows
  uint slab_bits;  // for a single row, 2^this slabs are summed side by side
} Block;

// Of f32 or f16.
INLINE float read_float(global const uchar *buffer, uint size, uint at) {
  return size == 4 ? ELEMENTS(const float, buffer)[at]
                   : vload_half(at, ELEMENTS(const half, buffer));
}

INLINE void write_float(global uchar *buffer, uint size, uint at, float value) {
  write_one(buffer, (Type){size, FLOAT}, at, as_int(value));
}

// Elements k to k + 7 of a line of `length`, with zeros past its end.
INLINE float8 read_terms(global const uchar *buffer, uint size, uint start, uint step, uint k,
                         uint length) {
  const uint at = start + k * step;
  if (size == 4 && step == 1 && at % 4 == 0 && k + 8 <= length) {
    global const float4 *quads = ELEMENTS(const float4, buffer) + at / 4;
    return (float8)(quads[0], quads[1]);
  }
  float terms[8];
  UNROLL for (uint i = 0; i < 8; ++i) {
    terms[i] = k + i < length ? read_float(buffer, size, at + i * step) : 0;
  }
  return vload8(0, terms);
}
