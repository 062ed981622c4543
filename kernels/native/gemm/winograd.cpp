// Quantized 3x3 convolution by Winograd's minimal filtering, in integers and so without error.
//
// A square of outputs comes from a slightly larger square of inputs. Both that and the filter are
// transformed, their points multiplied one to one and summed over the channels, and the sums
// transformed back. Per point, that is a matrix product of squares by output channels.
//
// The filter's transform is scaled to whole numbers, and both transforms fit in 16 bits. The rest
// is exact modulo 2^32, and gives each sum times a gain. An odd factor of the gain has an inverse,
// but a power of two pushes top bits out: the caller has to prove that the sums do not need them.

#include "gemm/blocking.h"
#include "gemm/gather.h"
#include "gemm/pack.h"
#include "gemm/panel_writer.h"
#include "gemm/tiles/integer.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

#if defined(__AVX512VNNI__)
using Tile = VnniTile<s16, s16>;
using Sums = WideIntegers;
using Words = Fixed<s16, 2 * kWidth>;

TRANSOM_INLINE Words load_words(const Byte* from, Encoding encoding) {
  return Words(_mm512_cvtepu8_epi16(raw(load<u8>(from) ^ encoding.flip))) - s16{encoding.zero};
}
#else
using Tile = IntegerTile;
using Sums = S32;
using Words = S16;

TRANSOM_INLINE Words load_words(const Byte* from, Encoding encoding) {
  return load_centred(from, encoding);
}
#endif

// 16 multiplications for 36. Sums must lie within +-2^29.
struct TwoByTwo {
  static constexpr int kOutputs = 2, kInputs = 4;

  TRANSOM_INLINE static void transform_input(const Words* d, Words* to) {
    to[0] = d[0] - d[2];
    to[1] = d[1] + d[2];
    to[2] = d[2] - d[1];
    to[3] = d[1] - d[3];
  }

  TRANSOM_INLINE static void transform_filter(const Words* g, Words* to) {
    to[0] = g[0] + g[0];
    to[1] = g[0] + g[2] + g[1];
    to[2] = g[0] + g[2] - g[1];
    to[3] = g[2] + g[2];
  }

  TRANSOM_INLINE static void transform_output(const Sums* m, Sums* to) {
    to[0] = m[0] + m[1] + m[2];
    to[1] = m[1] - m[2] - m[3];
  }

  TRANSOM_INLINE static Sums remove_gain(Sums sums) { return sums >> 2; }
};

// 36 multiplications for 144. Inputs grow 100 times, to 25,500. Sums must lie within +-2^25.
struct FourByFour {
  static constexpr int kOutputs = 4, kInputs = 6;

  TRANSOM_INLINE static void transform_input(const Words* d, Words* to) {
    const Words even = d[4] - d[2], odd = d[3] - d[1];
    const Words far_even = d[4] - (d[2] << 2), far_odd = d[3] - (d[1] << 2);
    to[0] = ((d[0] - d[2]) << 2) + even;
    to[1] = far_even + far_odd;
    to[2] = far_even - far_odd;
    to[3] = even + (odd + odd);
    to[4] = even - (odd + odd);
    to[5] = d[5] - d[3] - (odd << 2);
  }

  // Points 1, 2 and 5 lack a factor of 4, which would overflow; the output's transform supplies it.
  TRANSOM_INLINE static void transform_filter(const Words* g, Words* to) {
    to[0] = g[0] * 6;
    to[1] = -(g[0] + g[2] + g[1]);
    to[2] = -(g[0] + g[2] - g[1]);
    to[3] = g[0] + g[2] * 4 + g[1] * 2;
    to[4] = g[0] + g[2] * 4 - g[1] * 2;
    to[5] = g[2] * 6;
  }

  TRANSOM_INLINE static void transform_output(const Sums* m, Sums* to) {
    const Sums near_sum = m[1] + m[2], near_difference = (m[1] - m[2]) << 2;
    const Sums far_sum = m[3] + m[4], far_difference = m[3] - m[4];
    const Sums twice_far_difference = far_difference + far_difference;
    to[0] = m[0] + (near_sum << 2) + far_sum;
    to[1] = near_difference + twice_far_difference;
    to[2] = (near_sum + far_sum) << 2;
    to[3] = near_difference + ((twice_far_difference + m[5]) << 2);
  }

  // The gain is 24 * 24, or 9 * 64.
  TRANSOM_INLINE static Sums remove_gain(Sums sums) {
    constexpr s32 kInverseOfNine = 954437177;
    static_assert(u32{9} * kInverseOfNine == 1);
    return sums * kInverseOfNine >> 6;
  }
};

// Applies `transform` down the columns of a square and then along its rows. `get(row, column)`
// gives an element, and `put(row, column, value)` takes a result.
template <int From, int To, class V, void (*transform)(const V*, V*), class Get, class Put>
TRANSOM_INLINE void transform_square(const Get& get, const Put& put) {
  V halfway[To][From];
  unroll<From>([&](int column) {
    V given[From], made[To];
    unroll<From>([&](int row) { given[row] = get(row, column); });
    transform(given, made);
    unroll<To>([&](int row) { halfway[row][column] = made[row]; });
  });
  unroll<To>([&](int row) {
    V made[To];
    transform(halfway[row], made);
    unroll<To>([&](int column) { put(row, column, made[column]); });
  });
}

template <class Scheme>
class Winograd {
  static constexpr int kInputs = Scheme::kInputs, kOutputs = Scheme::kOutputs;
  static constexpr int kPoints = kInputs * kInputs, kPixels = kOutputs * kOutputs, kTaps = 9;
  static constexpr Index kColumns = Tile::kColumns, kWords = kSize<Words> / kSize<s16>;
  static constexpr Index kMostChannels = 1024, kMostSquares = 36;
  static constexpr Index kMostInputs = max<Index>(256 << 10, kTaps * kMostChannels * kColumns);

  struct alignas(kCacheLineBytes) Scratch {
    // [square][point][channel]
    s16 inputs[kMostInputs];
    // [point][square][column]
    s32 products[kPoints * spread_stride<s32>(kMostSquares * kColumns)];
    // [square][pixel][column]
    s32 sums[kMostSquares * kPixels * kColumns];
    Byte* out_rows[kMostSquares * kPixels];
    u8 zeros[kMostChannels];
    u8 dense_pixels[kPoints][kMostChannels];
  };

  static Index padded(Index channels) { return round_up(channels, Tile::kDepthStep); }
  static Index square_stride(Index channels) {
    return spread_stride<s16>(kPoints * padded(channels));
  }
  static Index squares_along(const Axis& axis) { return divide_up(axis.size, kOutputs); }

  // Packed weights are, for each strip of columns, a panel per point.
  static Index packed_bytes(Index depth, Index columns) {
    const Index channels = depth / kTaps;
    if (depth % kTaps || channels < kWords || channels > kMostChannels) return 0;
    return round_up(columns, kColumns) * kPoints * padded(channels) * kSize<s16>;
  }

  [[gnu::flatten]] static void transform_filters(const s16* taps, Index panel_size, s16* points) {
    for (Index at = 0; at < panel_size; at += kWords) {
      transform_square<3, kInputs, Words, Scheme::transform_filter>(
          [&](int row, int column) {
            return read<Words>(taps + (row * 3 + column) * panel_size + at);
          },
          [&](int row, int column, Words value) {
            store(points + (row * kInputs + column) * panel_size + at, value);
          });
    }
  }

  static void pack(const Weights& b, Index first_column, Byte* packed, Byte* memory) {
    s16* taps = reinterpret_cast<Scratch*>(memory)->inputs;
    const Index channels = b.matrix.depth.size / kTaps, panel_size = padded(channels) * kColumns;
    const Index end = min(first_column + kPackedColumns, b.matrix.columns.size);
    for (Index column = first_column; column < end; column += kColumns) {
      for (int tap = 0; tap < kTaps; ++tap) {
        const Matrix part = part_of(b.matrix, tap * channels, channels, column, kColumns);
        Packer<Tile>::pack(part, b.encoding, taps + tap * panel_size);
      }
      Byte* points = packed + packed_bytes(b.matrix.depth.size, column);
      transform_filters(taps, panel_size, reinterpret_cast<s16*>(points));
    }
  }

  // The channels of an input pixel, side by side. `spare` is used if they do not lie so.
  TRANSOM_INLINE static const Byte* dense_pixel(const Image& x, Index image, Index y, Index column,
                                                const u8* zeros, u8* spare) {
    if (!contains(x.height, y) || !contains(x.width, column)) return zeros;
    const Byte* pixel = pixel_at(x, image, y, column);
    if (x.channels.stride == 1) return pixel;
    convert_runs({pixel, {1, 0}, x.channels}, spare, 0, {});
    return spare;
  }

  [[gnu::flatten]] static void transform_inputs(const Byte* const* pixels, Index channels,
                                                Encoding encoding, s16* to) {
    const Index point_stride = padded(channels);
    for (Index next = 0; next < channels; next += kWords) {
      const Index at = min(next, channels - kWords);
      transform_square<kInputs, kInputs, Words, Scheme::transform_input>(
          [&](int row, int column) {
            return load_words(pixels[row * kInputs + column] + at, encoding);
          },
          [&](int row, int column, Words value) {
            store(to + (row * kInputs + column) * point_stride + at, value);
          });
    }
  }

  // Transforms the inputs of the square whose first output is at (top, left), and finds its
  // outputs.
  static void prepare_square(const Product& product, Index image, Index top, Index left,
                             Index square, Scratch& scratch) {
    const Image &x = product.x, &out = product.out;
    const Byte* pixels[kPoints];
    for (int row = 0, point = 0; row < kInputs; ++row) {
      for (int column = 0; column < kInputs; ++column, ++point) {
        pixels[point] = dense_pixel(x, image, top + row - product.vertical.padding,
                                    left + column - product.horizontal.padding, scratch.zeros,
                                    scratch.dense_pixels[point]);
      }
    }
    transform_inputs(pixels, x.channels.size, product.b.input_encoding,
                     scratch.inputs + square * square_stride(x.channels.size));
    Byte** rows = scratch.out_rows + square * kPixels;
    for (Index y = top; y < top + kOutputs; ++y) {
      for (Index column = left; column < left + kOutputs; ++column) {
        const bool exists = y < out.height.size && column < out.width.size;
        *rows++ = exists ? pixel_at(out, image, y, column) : nullptr;
      }
    }
  }

  [[gnu::flatten]] static void transform_outputs(Index squares, Scratch& scratch) {
    for (Index at = 0; at < squares * kColumns; at += kWords / 2) {
      s32* sums = scratch.sums + at / kColumns * kPixels * kColumns + at % kColumns;
      transform_square<kInputs, kOutputs, Sums, Scheme::transform_output>(
          [&](int row, int column) {
            return read<Sums>(products_at(row * kInputs + column, scratch) + at);
          },
          [&](int row, int column, Sums value) {
            store(sums + (row * kOutputs + column) * kColumns, Scheme::remove_gain(value));
          });
    }
  }

  TRANSOM_INLINE static s32* products_at(int point, Scratch& scratch) {
    return scratch.products + point * spread_stride<s32>(kMostSquares * kColumns);
  }

  static void run(const Product& product, const Block& block, Byte* memory) {
    Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
    const Image& out = product.out;
    const Encoding encoding = product.b.input_encoding;
    const Index channels = product.x.channels.size, depth = padded(channels);
    fill_runs<u8>(scratch.zeros, 0, 1, channels, encoding.zero ^ encoding.flip);
    for_each_line(block, squares_along(out.height), squares_along(out.width),
                  [&](const Line& line) {
                    for (Index at = 0; at < line.pixels; ++at) {
                      prepare_square(product, line.image, line.y * kOutputs,
                                     (line.x + at) * kOutputs, line.row + at, scratch);
                    }
                  });

    const PanelWriter write = panel_writer(product, block);
    // The inputs' padding is left as it was, since the weights' is zero.
    const auto* panel = reinterpret_cast<const s16*>(
        product.b.packed + packed_bytes(kTaps * channels, block.first_column));
    for (Index column = 0; column < block.columns; column += kColumns) {
      for (int point = 0; point < kPoints; ++point, panel += depth * kColumns) {
        multiply_up_to<Tile>({scratch.inputs + point * depth, square_stride(channels), block.rows,
                              panel, depth, products_at(point, scratch), false},
                             block.columns - column);
      }
      transform_outputs(block.rows, scratch);
      const Block pixels = {0, block.rows * kPixels, block.first_column, block.columns};
      if (write) {
        write(product, pixels, {column, scratch.sums, scratch.out_rows, nullptr, nullptr});
      } else {
        finish_panel<kColumns>(product, pixels, column, scratch.sums, scratch.out_rows);
      }
    }
  }

  static bool accepts(const Product& product) {
    const auto is_plain = [](const Taps& taps) {
      return taps.count == 3 && taps.stride == 1 && taps.dilation == 1;
    };
    return product.b.packed && is_plain(product.vertical) && is_plain(product.horizontal);
  }

  static Cuts cuts(const Product& product) {
    const Image& out = product.out;
    const Index squares = out.batch.size * squares_along(out.height) * squares_along(out.width);
    const Index most = min(kMostSquares, kMostInputs / square_stride(product.x.channels.size));
    return {.rows = {.length = squares, .step = Tile::kRows, .most = most, .overhead = 12},
            .columns = {.length = out.channels.size,
                        .step = kColumns,
                        .most = round_up(out.channels.size, kColumns),
                        .overhead = 4}};
  }

 public:
  static constexpr Method kMethod = {
      .itemsize = 1,
      .scratch_bytes = sizeof(Scratch),
      .accepts = accepts,
      .cuts = cuts,
      .run = run,
      .packed_bytes = packed_bytes,
      .pack = pack,
  };
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
#if defined(__AVX512VNNI__)
// Words take twice as long as bytes here, which leaves `TwoByTwo` nothing to gain.
TRANSOM_EXPORTS(exported("winograd4", Winograd<FourByFour>::kMethod));
#else
TRANSOM_EXPORTS(exported("winograd2", Winograd<TwoByTwo>::kMethod),
                exported("winograd4", Winograd<FourByFour>::kMethod));
#endif
}  // namespace transom::TRANSOM_ISA
