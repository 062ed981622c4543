// Integer tiles for AVX2. All multiply 16-bit words with vpmaddwd, which is exact; vpmaddubsw
// would take bytes, but saturates.
//
// The arithmetic is in assembly statements because the tiles need every register. Left to itself,
// the compiler hoists the multiplications above the additions and spills the sums.
#pragma once

#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

// A pair of words in every lane. On AMD cores, vpbroadcastd would also take an arithmetic port.
TRANSOM_INLINE S16 broadcast_pair(const s16* pair) {
  S16 pairs;
  asm("vbroadcastss %1, %0" : "=x"(pairs) : "m"(*reinterpret_cast<const s32*>(pair)));
  return pairs;
}

template <class Element, Index DepthStep>
struct WordTile {
  using A = s16;
  using B = Element;
  using Sum = s32;
  using Vector = S32;
  static constexpr Index kRows = 6, kColumns = 16, kGroup = 2, kDepthStep = DepthStep;
  static constexpr int kStepsAtOnce = divide_up(8, DepthStep);

  template <int Rows>
  TRANSOM_INLINE static void step(Vector (*sums)[2], const A* a, Index a_stride, const B* b) {
    unroll<kDepthStep / 2>([&](int pair) {
      const S16 left = load_words(b + 32 * pair), right = load_words(b + 32 * pair + 16);
      unroll<Rows>([&](int row) {
        add_row(sums[row], broadcast_pair(a + row * a_stride + 2 * pair), left, right);
      });
    });
  }

 private:
  // Zen 3 shares the instructions out better among its ports with both multiplications first.
  TRANSOM_INLINE static void add_row(Vector* sums, S16 values, S16 left, S16 right) {
    S32 products;
    asm("vpmaddwd %4, %2, %3\n\t"
        "vpmaddwd %5, %2, %2\n\t"
        "vpaddd %3, %0, %0\n\t"
        "vpaddd %2, %1, %1"
        : "+x"(sums[0]), "+x"(sums[1]), "+&x"(values), "=&x"(products)
        : "x"(left), "x"(right));
  }

  TRANSOM_INLINE static S16 load_words(const s16* from) { return load<s16>(from); }
  TRANSOM_INLINE static S16 load_words(const s8* from) {
    return S16(_mm256_cvtepi8_epi16(load_128(from)));
  }
};

using IntegerTile = WordTile<s16, 4>;

// Keeps `b` as bytes, for products with so few rows that reading `b` takes most of the time.
struct CompactTile : WordTile<s8, 8> {
  static s32 row_sum(const A* a, Index depth) {
    S32 sums = {};
    const auto add = [&](S16 words) {
      sums += S32(_mm256_madd_epi16(raw(words), raw(splat<s16>(1))));
    };
    for (; depth > kDepthStep; depth -= 2 * kDepthStep, a += 2 * kDepthStep) add(load<s16>(a));
    if (depth > 0) add(S16(_mm256_zextsi128_si256(load_128(a))));
    return fold_lanes<s32>(sums, [](S32 left, S32 right) { return left + right; });
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
