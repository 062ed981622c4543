// Reading the operands of a float product.
//
// The host defines A_SIZE and B_SIZE, the bytes of an element; as arguments they would cost up to
// 40%. Row t of b holds every column's weight for term t, padded to whole aligned quads.

#include "orders.cl"
#include "product.cl"

INLINE float load_a(global const uchar *a, uint at) {
  return as_float(read_one(a, (Type){A_SIZE, FLOAT}, at));
}

INLINE uint4 load_b(const Product *args, global const uchar *b, uint first, uint term) {
  return load_aligned(b, B_SIZE, first + term * (args->b_words / 4));
}

INLINE float4 widened(uint4 bytes, bool halves) {
  return halves ? from_halves(bytes.xy) : as_float4(bytes);
}
