// Reading and writing four elements of a type that is known only at run time.
//
// In registers a quad is an int4: integers by value, and both float types as the bits of an f32.
// Loading is apart from decoding, so that a kernel can start several loads before it waits.

#include "common.cl"

typedef enum { UNSIGNED, SIGNED, FLOAT } Kind;

typedef struct {
  uint size;
  Kind kind;
} Type;

#define ELEMENTS(T, buffer) ((global T *)(buffer))

INLINE uint load_bits(global const uchar *buffer, uint size, uint at) {
  if (size == 1) return buffer[at];
  return size == 2 ? ELEMENTS(const ushort, buffer)[at] : ELEMENTS(const uint, buffer)[at];
}

INLINE void store_bits(global uchar *buffer, uint size, uint at, uint bits) {
  if (size == 1)
    buffer[at] = (uchar)bits;
  else if (size == 2)
    ELEMENTS(ushort, buffer)[at] = (ushort)bits;
  else
    ELEMENTS(uint, buffer)[at] = bits;
}

INLINE uint pack_bytes(uint4 bits) { return as_uint(convert_uchar4(bits)); }
INLINE uint2 pack_shorts(uint4 bits) { return as_uint2(convert_ushort4(bits)); }

INLINE bool is_aligned_quad(uint at, uint step, uint length) {
  return step == 1 && length == 4 && at % 4 == 0;
}

// The bytes of quad `number` of the buffer.
INLINE uint4 load_aligned(global const uchar *buffer, uint size, uint number) {
  if (size == 4) return ELEMENTS(const uint4, buffer)[number];
  if (size == 2) return (uint4)(ELEMENTS(const uint2, buffer)[number], 0, 0);
  return (uint4)(ELEMENTS(const uint, buffer)[number], 0, 0, 0);
}

#define GATHER(T, buffer, at)                                                    \
  ((uint4)(ELEMENTS(const T, buffer)[(at).x], ELEMENTS(const T, buffer)[(at).y], \
           ELEMENTS(const T, buffer)[(at).z], ELEMENTS(const T, buffer)[(at).w]))

// The bytes of any four elements, as if they lay together.
INLINE uint4 gather(global const uchar *buffer, uint size, uint4 at) {
  if (size == 4) return GATHER(uint, buffer, at);
  if (size == 2) return (uint4)(pack_shorts(GATHER(ushort, buffer, at)), 0, 0);
  return (uint4)(pack_bytes(GATHER(uchar, buffer, at)), 0, 0, 0);
}

// A short run repeats its last element, so that nothing past it is read.
INLINE uint4 run_offsets(uint at, uint step, uint length) {
  return at + min((uint4)(0, 1, 2, 3), (uint4)(length - 1)) * step;
}

INLINE uint4 load_run(global const uchar *buffer, uint size, uint at, uint step, uint length) {
  if (is_aligned_quad(at, step, length)) return load_aligned(buffer, size, at / 4);
  return gather(buffer, size, run_offsets(at, step, length));
}

INLINE int4 decode_bytes(uint bytes, Kind kind) {
  return kind == SIGNED ? convert_int4(as_char4(bytes)) : convert_int4(as_uchar4(bytes));
}

// Without cl_khr_fp16 no variable may be a half. Bytes stand in, since they alone may alias one.
#define FOUR_HALVES(name) uchar name[8] __attribute__((aligned(8)))

INLINE float4 from_halves(uint2 bits) {
  FOUR_HALVES(bytes);
  vstore8(as_uchar8(bits), 0, bytes);
  return vload_half4(0, (const half *)bytes);
}

INLINE ushort4 to_halves(float4 values) {
  FOUR_HALVES(bytes);
  vstore_half4_rte(values, 0, (half *)bytes);
  return as_ushort4(vload8(0, bytes));
}

INLINE int4 decode(uint4 bytes, Type type) {
  if (type.size == 4) return as_int4(bytes);
  if (type.size == 1) return decode_bytes(bytes.x, type.kind);
  if (type.kind == FLOAT) return as_int4(from_halves(bytes.xy));
  const ushort4 shorts = as_ushort4(bytes.xy);
  return type.kind == SIGNED ? convert_int4(as_short4(shorts)) : convert_int4(shorts);
}

INLINE int4 read_run(global const uchar *buffer, Type type, uint at, uint step, uint length) {
  return decode(load_run(buffer, type.size, at, step, length), type);
}

INLINE int read_one(global const uchar *buffer, Type type, uint at) {
  return decode((uint4)(load_bits(buffer, type.size, at), 0, 0, 0), type).x;
}

// The stored bits of each element: integers wrap, and an f16 is rounded.
INLINE uint4 encode(int4 values, Type type) {
  if (type.size != 2 || type.kind != FLOAT) return as_uint4(values);
  return convert_uint4(to_halves(as_float4(values)));
}

INLINE void write_one(global uchar *buffer, Type type, uint at, int value) {
  store_bits(buffer, type.size, at, encode((int4)value, type).x);
}

INLINE void write_run(global uchar *buffer, Type type, uint at, uint step, uint length,
                      int4 values) {
  const uint4 bits = encode(values, type);
  if (!is_aligned_quad(at, step, length)) {
    store_bits(buffer, type.size, at, bits.x);
    if (length > 1) store_bits(buffer, type.size, at + step, bits.y);
    if (length > 2) store_bits(buffer, type.size, at + 2 * step, bits.z);
    if (length > 3) store_bits(buffer, type.size, at + 3 * step, bits.w);
  } else if (type.size == 4) {
    ELEMENTS(uint4, buffer)[at / 4] = bits;
  } else if (type.size == 2) {
    ELEMENTS(uint2, buffer)[at / 4] = pack_shorts(bits);
  } else {
    ELEMENTS(uint, buffer)[at / 4] = pack_bytes(bits);
  }
}
