// Quantized 3x3 depthwise convolution in 512-bit vectors, for the direct method.
#pragma once

#include "gemm/gather.h"
#include "gemm/sliding.h"
#include "gemm/wide_writers.h"

namespace transom::TRANSOM_ISA::gemm {

// For weights that fit in signed bytes, and a stage that `is_ordinary`.
template <class Scale, Index MostColumns>
class WideDepthwise {
  static constexpr Index kChunk = sizeof(__m512i), kHalf = kChunk / 2;

  // Vector `n` has the `n`th four channels of each 16, which is the order that narrowing undoes.
  struct Column {
    WideIntegers at[4];

    TRANSOM_INLINE void add_to(WideIntegers* sums, const Column& weights) const {
      unroll<4>([&](int n) { sums[n] = IntegerTile::add_products(sums[n], at[n], weights.at[n]); });
    }
  };

  // Up to half a chunk's channels are folded: each half of a vector has them, for its own line.
  struct Chunk {
    Index first_column;
    u64 present;
    bool is_folded;
    Column weights[3], start;
    Scale scales[4];
  };

 public:
  static void run(const Product& product, const Block& block) {
    Chunk chunks[MostColumns / kChunk];
    const Index count = divide_up(block.columns, kChunk);
    for (Index at = 0; at < count; ++at) {
      prepare(product, block.first_column + at * kChunk, min(kChunk, block.columns - at * kChunk),
              chunks[at]);
    }
    const Chunk& last = chunks[count - 1];
    Line waiting = {};
    for_each_line(block, product.out.height.size, product.out.width.size, [&](const Line& line) {
      for (Index at = 0; at < count - last.is_folded; ++at) slide(product, chunks[at], line, line);
      if (!last.is_folded) return;
      const bool is_pair = waiting.x == line.x && waiting.pixels == line.pixels;
      if (waiting.pixels) slide(product, last, waiting, is_pair ? line : waiting);
      waiting = is_pair ? Line{} : line;
    });
    if (waiting.pixels) slide(product, last, waiting, waiting);
  }

 private:
  TRANSOM_INLINE static Column interleave(__m512i a, __m512i b, __m512i c) {
    const __m512i low[] = {_mm512_unpacklo_epi8(a, b), _mm512_unpacklo_epi8(c, __m512i{})};
    const __m512i high[] = {_mm512_unpackhi_epi8(a, b), _mm512_unpackhi_epi8(c, __m512i{})};
    return {{WideIntegers(_mm512_unpacklo_epi16(low[0], low[1])),
             WideIntegers(_mm512_unpackhi_epi16(low[0], low[1])),
             WideIntegers(_mm512_unpacklo_epi16(high[0], high[1])),
             WideIntegers(_mm512_unpackhi_epi16(high[0], high[1]))}};
  }

  [[gnu::flatten]] static void prepare(const Product& product, Index first_column, Index columns,
                                       Chunk& chunk) {
    chunk.first_column = first_column;
    chunk.present = ~u64{0} >> (kChunk - columns);
    chunk.is_folded = columns <= kHalf;

    const Matrix& b = product.b.matrix;
    s8 taps[9][kChunk];
    for (Index half = 0; half <= chunk.is_folded; ++half) {
      convert_runs({b.data + first_column * b.columns.stride, b.depth, {columns, b.columns.stride}},
                   taps[0] + half * kHalf, kChunk, product.b.encoding);
    }
    const WideIntegers zeros = WideIntegers(_mm512_set1_epi8(product.b.input_encoding.zero));
    Column excess = {};
    unroll<3>([&](int x) {
      chunk.weights[x] = interleave(read<__m512i>(taps[x]), read<__m512i>(taps[3 + x]),
                                    read<__m512i>(taps[6 + x]));
      Column{{zeros, zeros, zeros, zeros}}.add_to(excess.at, chunk.weights[x]);
    });

    WideChannels strips[4];
    unroll<4>([&](int strip) {
      const Index own = strip % (chunk.is_folded ? 2 : 4) * kWidth, at = own < columns ? own : 0;
      strips[strip] = load_channels(product, first_column + at, columns - at);
    });
    unroll<4>([&](int n) {
      const auto in_order = [&](WideIntegers WideChannels::* values) {
        const WideIntegers lanes =
            WideIntegers{0, 1, 2, 3, 16, 17, 18, 19, 0, 1, 2, 3, 16, 17, 18, 19} + 4 * n;
        const auto pair = [&](int first) {
          return __m512i(
              pick(__m512i(strips[first].*values), __m512i(strips[first + 1].*values), lanes));
        };
        return WideIntegers(_mm512_mask_blend_epi32(0xFF00, pair(0), pair(2)));
      };
      chunk.start.at[n] = in_order(&WideChannels::bias) - excess.at[n];
      chunk.scales[n] = {in_order(&WideChannels::factors), in_order(&WideChannels::terms),
                         product.stage.zero_point + lift_of(product.stage)};
    });
  }

  // What one line reads and writes, in the bytes of a vector from `offset` on.
  struct Place {
    TRANSOM_INLINE Place(const Product& product, const Chunk& chunk, const Line& line, Index offset)
        : out(pixel_at(product.out, line.image, line.y, line.x) + chunk.first_column - offset),
          present(chunk.present << offset) {
      unroll<3>([&](int row) {
        const Index y = tap_position(product.vertical, line.y, row);
        const bool is_inside = contains(product.x.height, y);
        rows[row] =
            pixel_at(product.x, line.image, is_inside ? y : 0, 0) + chunk.first_column - offset;
        masks[row] = is_inside ? present : 0;
      });
    }

    Byte* out;
    u64 present, masks[3];
    const Byte* rows[3];
  };

  TRANSOM_INLINE static void slide(const Product& product, const Chunk& chunk, const Line& first,
                                   const Line& second) {
    (chunk.is_folded ? slide_chunk<true> : slide_chunk<false>)(product, chunk, first, second);
  }

  template <bool IsFolded>
  [[gnu::noinline, gnu::flatten]] static void slide_chunk(const Product& product,
                                                          const Chunk& chunk, const Line& first,
                                                          const Line& second) {
    const Place places[] = {{product, chunk, first, 0}, {product, chunk, second, kHalf}};
    const Encoding encoding = product.b.input_encoding;
    const Axis width = product.x.width;
    const __m512i zeros = _mm512_set1_epi8(encoding.zero ^ encoding.flip);
    Index x = tap_position(product.horizontal, first.x, 0);
    const auto next_column = [&] {
      __m512i rows[] = {zeros, zeros, zeros};
      if (u64(x) < u64(width.size)) [[likely]] {
        unroll<3 * (1 + IsFolded)>([&](int at) {
          const Place& place = places[at / 3];
          rows[at % 3] = _mm512_mask_loadu_epi8(rows[at % 3], place.masks[at % 3],
                                                place.rows[at % 3] + x * width.stride);
        });
      }
      ++x;
      if (encoding.flip) [[unlikely]] {
        unroll<3>([&](int row) { rows[row] ^= _mm512_set1_epi8(-128); });
      }
      return interleave(rows[0], rows[1], rows[2]);
    };

    const WideNarrowing narrow(product.stage);
    const Index out_stride = product.out.width.stride;
    const Column weights[] = {chunk.weights[0], chunk.weights[1], chunk.weights[2]};
    Index at = 0;
    const auto put = [&](const WideIntegers* sums) {
      const __m512i stored = narrow(chunk.scales, sums);
      unroll<1 + IsFolded>([&](int half) {
        _mm512_mask_storeu_epi8(places[half].out + at, places[half].present, stored);
      });
      at += out_stride;
    };
    if (product.horizontal.stride == 1) {
      slide_filter<1>(first.pixels, chunk.start.at, weights, next_column, put);
    } else {
      slide_filter<2>(first.pixels, chunk.start.at, weights, next_column, put);
    }
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
