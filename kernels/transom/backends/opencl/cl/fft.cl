// One pass of a Fourier transform, with a butterfly for each work-item. The arithmetic is that of
// ops/linalg/fourier.py. A table has its real parts and then, a pitch later, its imaginary ones.

#include "common.cl"

#define LARGEST_RADIX 7

// The lines that a pass reads or writes. Past `length` they are zero, or dropped.
typedef struct {
  uint length;
  uint stride;
  uint parts;
  uint part_stride;
  uint swapped;
  uint factor_pitch;  // 0 without factors
} Side;

typedef struct {
  uint groups;
  uint count;
  Divisor inner;
  Divisor butterflies;
  Divisor done;
  uint radix;
  uint start;
  uint pitch;
  float scale;
  Side source;
  Side target;
  Walk lines;
} Pass;

INLINE float2 entry(global const float *table, uint pitch, uint at) {
  return (float2)(table[at], table[pitch + at]);
}

INLINE float2 multiply(float2 z, float2 w) {
  return (float2)(z.x * w.x - z.y * w.y, z.x * w.y + z.y * w.x);
}

INLINE float2 plus_i(float2 a, float2 b) { return (float2)(a.x - b.y, a.y + b.x); }
INLINE float2 minus_i(float2 a, float2 b) { return (float2)(a.x + b.y, a.y - b.x); }

INLINE void odd_butterfly(float2 *v, uint radix, global const float *roots, uint pitch) {
  const float2 first = v[0];
  float2 sums[LARGEST_RADIX / 2 + 1], differences[LARGEST_RADIX / 2 + 1];
  UNROLL for (uint j = 1; j <= radix / 2; ++j) {
    sums[j] = v[j] + v[radix - j];
    differences[j] = v[j] - v[radix - j];
    v[0] += sums[j];
  }
  UNROLL for (uint p = 1; p <= radix / 2; ++p) {
    float2 cosines = first, sines = -0.0f;
    UNROLL for (uint j = 1; j <= radix / 2; ++j) {
      const float2 root = entry(roots, pitch, j * p % radix);
      cosines += sums[j] * root.x;
      sines += differences[j] * root.y;
    }
    v[p] = plus_i(cosines, sines);
    v[radix - p] = minus_i(cosines, sines);
  }
}

INLINE void butterfly(float2 *v, uint radix, global const float *roots, uint pitch) {
  if (radix == 2) {
    const float2 sum = v[0] + v[1];
    v[1] = v[0] - v[1];
    v[0] = sum;
  } else if (radix == 4) {
    const float2 even = v[0] + v[2], odd = v[1] + v[3], a = v[0] - v[2], b = v[1] - v[3];
    v[0] = even + odd;
    v[1] = minus_i(a, b);
    v[2] = even - odd;
    v[3] = plus_i(a, b);
  } else if (radix == 3) {  // a constant radix keeps `v` in registers
    odd_butterfly(v, 3, roots, pitch);
  } else if (radix == 5) {
    odd_butterfly(v, 5, roots, pitch);
  } else if (radix == 7) {
    odd_butterfly(v, 7, roots, pitch);
  }
}

KERNEL fft_pass(global float *out, global const float *x, global const float *twiddles,
                global const float *before, global const float *after, const Pass args) {
  uint outer = item_index();
  if (outer >= args.count) return;
  const uint inner = split(&outer, args.inner), first = split(&outer, args.butterflies);
  const uint4 line = locate(&args.lines, outer * args.inner.value + inner);
  uint joined = first;
  const uint k = split(&joined, args.done), done = args.done.value;
  const Side source = args.source, target = args.target;

  float2 v[LARGEST_RADIX];
  UNROLL for (uint q = 0; q < LARGEST_RADIX; ++q) {
    float2 z = 0.0f;
    if (q < args.radix) {
      const uint position = first + q * args.butterflies.value;
      const uint at = line.y + position * source.stride;
      if (position < source.length) {
        z = (float2)(x[at], source.parts == 2 ? x[at + source.part_stride] : 0.0f);
      }
      if (source.swapped) z = z.yx;
      if (source.factor_pitch) z = multiply(z, entry(before, source.factor_pitch, position));
      if (q && done > 1) {
        z = multiply(z, entry(twiddles, args.pitch, args.start + args.radix + (q - 1) * done + k));
      }
    }
    v[q] = z;
  }
  butterfly(v, args.radix, twiddles + args.start, args.pitch);
  UNROLL for (uint p = 0; p < LARGEST_RADIX; ++p) {
    const uint position = (joined * args.radix + p) * done + k;
    if (p < args.radix && position < target.length) {
      float2 z = v[p];
      if (target.factor_pitch) z = multiply(z, entry(after, target.factor_pitch, position));
      z = (target.swapped ? z.yx : z) * args.scale;
      const uint at = line.x + position * target.stride;
      out[at] = z.x;
      out[at + target.part_stride] = z.y;
    }
  }
}
