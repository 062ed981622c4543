// A chunk is the columns of one vector of bytes, whose sums fill four vectors. Methods that read
// their operands in place work in chunks.
#pragma once

#include "gemm/product.h"
#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

constexpr int kChunkVectors = 4;
constexpr Index kChunkColumns = kChunkVectors * kLanes;

// `add_word_products` adds two products to each sum; which two is open.
//
// `ChunkWords` holds a chunk's bytes at as many steps in depth as one instruction multiplies.
// Vector `n` of its sums gets the `n`th four columns of each 16, which is the order that narrowing
// undoes.
#if defined(__AVX2__)

// In assembly, or the compiler would put the additions off and spill the products.
TRANSOM_INLINE S32 add_word_products(S32 sums, S16 a, S16 b) {
#if defined(__AVX512VNNI__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(raw(a), raw(b))));
#endif
  return sums;
}

// Without this, GCC would load a vector again for each of its uses.
TRANSOM_INLINE U8 held(U8 bytes) {
  asm("" : "+v"(bytes));
  return bytes;
}

struct ChunkWords {
  static constexpr int kDepth = 2;
  S16 at[4];

  template <class BytesAt>
  TRANSOM_INLINE static ChunkWords of(const BytesAt& bytes_at) {
    const U8 first = held(bytes_at(0)), second = held(bytes_at(1));
    const U8 low = zip_low<1>(first, second), high = zip_high<1>(first, second);
    return {{S16(zip_low<1>(low, U8{})), S16(zip_high<1>(low, U8{})), S16(zip_low<1>(high, U8{})),
             S16(zip_high<1>(high, U8{}))}};
  }

  // The same `kDepth` words for every column.
  TRANSOM_INLINE static ChunkWords repeat(const s16* words) {
    const S16 pairs = S16(_mm256_set1_ps(read<f32>(words)));
    return {{pairs, pairs, pairs, pairs}};
  }

  TRANSOM_INLINE void subtract(u8 zero) {
    for (S16& words : at) words -= s16{zero};
  }

  TRANSOM_INLINE void add_to(S32* sums, const ChunkWords& weights) const {
    unroll<4>(
        [&](int part) { sums[part] = add_word_products(sums[part], at[part], weights.at[part]); });
  }
};

#else

TRANSOM_INLINE S32 add_word_products(S32 sums, S16 a, S16 b) {
  return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(a), vget_low_s16(b)), a, b);
}

TRANSOM_INLINE U8 held(U8 bytes) { return bytes; }

struct ChunkWords {
  static constexpr int kDepth = 1;
  S16 at[2];

  template <class BytesAt>
  TRANSOM_INLINE static ChunkWords of(const BytesAt& bytes_at) {
    const U8 bytes = bytes_at(0);
    return {{S16(zip_low<1>(bytes, U8{})), S16(zip_high<1>(bytes, U8{}))}};
  }

  TRANSOM_INLINE static ChunkWords repeat(const s16* word) {
    return {{splat(*word), splat(*word)}};
  }

  TRANSOM_INLINE void subtract(u8 zero) {
    for (S16& words : at) words -= s16{zero};
  }

  TRANSOM_INLINE void add_to(S32* sums, const ChunkWords& weights) const {
    unroll<2>([&](int half) {
      S32* pair = sums + 2 * half;
      pair[0] = vmlal_s16(pair[0], vget_low_s16(at[half]), vget_low_s16(weights.at[half]));
      pair[1] = vmlal_high_s16(pair[1], at[half], weights.at[half]);
    });
  }
};

#endif

#if defined(__AVX512VNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define TRANSOM_CHUNK_BYTES

// As `ChunkWords`, for weights whose zero point is the middle, so that they fit in signed bytes.
struct ChunkBytes {
  static constexpr int kDepth = 4;
  static constexpr u8 kZero = 128;
#if defined(__AVX2__)
  static constexpr u8 kFlip = 0;
#else
  // `sdot` takes signed inputs too.
  static constexpr u8 kFlip = 128;
#endif
  U8 at[4];

  template <class BytesAt>
  TRANSOM_INLINE static ChunkBytes of(const BytesAt& bytes_at) {
    U8 given[kDepth];
    unroll<kDepth>([&](int at) { given[at] = held(bytes_at(at) ^ kFlip); });
    const U8 low[] = {zip_low<1>(given[0], given[1]), zip_low<1>(given[2], given[3])};
    const U8 high[] = {zip_high<1>(given[0], given[1]), zip_high<1>(given[2], given[3])};
    return {{zip_low<2>(low[0], low[1]), zip_high<2>(low[0], low[1]), zip_low<2>(high[0], high[1]),
             zip_high<2>(high[0], high[1])}};
  }

  TRANSOM_INLINE void subtract(u8 zero) {
    for (U8& bytes : at) bytes -= u8(zero ^ kFlip);
  }

  TRANSOM_INLINE void add_to(S32* sums, const ChunkBytes& weights) const {
    unroll<4>([&](int part) {
      S32 sum = sums[part];
#if defined(__AVX2__)
      asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(at[part]), "vm"(weights.at[part]));
#else
      sum = vdotq_s32(sum, Vec<s8>(at[part]), Vec<s8>(weights.at[part]));
#endif
      sums[part] = sum;
    });
  }
};

#endif

}  // namespace transom::TRANSOM_ISA::gemm
