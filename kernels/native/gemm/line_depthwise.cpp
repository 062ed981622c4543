// Depthwise convolution of f32 with one filter a channel, for at least a vector of channels.
//
// Neighbouring outputs of a line are summed together. With the filters that networks have they
// share their inputs, each of which is then loaded once for a row of the filter.

#include "gemm/gather.h"
#include "gemm/prefetch.h"
#include "gemm/widest.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr int kPixels = 7;
constexpr Index kMostTaps = 121, kMostColumns = 256;

struct alignas(kCacheLineBytes) Scratch {
  f32 sums[kPixels][kMostColumns + kWidth];
  f32 zeros[kMostColumns];
  // For each run of taps that meets the image: its inputs, and then its first weights.
  const Byte* addresses[kMostTaps * (kPixels + 1)];
  Byte* out_rows[kPixels];
};

// A run is `Taps` neighbouring taps, under which outputs lie `Stride` inputs apart. TapRuns of one
// tap serve for any filter.
template <int Taps, int Stride>
struct TapRuns {
  static constexpr int kInputs = (kPixels - 1) * Stride + Taps;

  // Lists the runs for the outputs from `x` on, and returns the end of the list.
  static const Byte** locate(const Product& product, const Block& block, const Line& line, Index x,
                             Scratch& scratch) {
    const Image& image = product.x;
    const auto &down = product.vertical, &across = product.horizontal;
    const Matrix& b = product.b.matrix;
    const Index first = block.first_column * kSize<f32>, step = Taps > 1 ? 1 : across.stride;
    const Byte** to = scratch.addresses;
    for (Index row = 0; row < down.count; ++row) {
      const Index y = tap_position(down, line.y, row);
      if (!contains(image.height, y)) continue;
      for (Index column = 0; column < across.count; column += Taps) {
        const Index left = tap_position(across, x, column);
        const Byte* origin = pixel_at(image, line.image, y, left) + first;
        for (int at = 0; at < kInputs; ++at, origin += step * image.width.stride) {
          const bool is_inside = contains(image.width, left + at * step);
          *to++ = is_inside ? origin : reinterpret_cast<const Byte*>(scratch.zeros);
        }
        *to++ = b.data + (row * across.count + column) * b.depth.stride + first;
      }
    }
    return to;
  }

  [[gnu::noinline, gnu::flatten]] static void add_up(const Byte* const* end, Index tap_stride,
                                                     Index columns, Scratch& scratch) {
    for_each_step<kWidth>(columns, [&](Index column) {
      const Index offset = column * kSize<f32>;
      WideFloats sums[kPixels] = {};
      for (const Byte* const* run = scratch.addresses; run != end; run += kInputs + 1) {
        WideFloats weights[Taps];
        unroll<Taps>([&](int tap) {
          weights[tap] = read<WideFloats>(run[kInputs] + tap * tap_stride + offset);
        });
        unroll<kInputs>([&](int input) {
          const WideFloats values = read<WideFloats>(run[input] + offset);
          unroll<kPixels>([&](int pixel) {
            const int tap = input - pixel * Stride;
            if (tap >= 0 && tap < Taps) add_product(sums[pixel], values, weights[tap]);
          });
        });
      }
      unroll<kPixels>([&](int pixel) { store(scratch.sums[pixel] + column, sums[pixel]); });
    });
  }

  static void run(const Product& product, const Block& block, Scratch& scratch) {
    const Image& out = product.out;
    for_each_line(block, out.height.size, out.width.size, [&](const Line& line) {
      for (Index x = line.x, end = line.x + line.pixels; x < end; x += kPixels) {
        const Index pixels = min<Index>(kPixels, end - x);
        for (Index at = 0; at < pixels; ++at) {
          scratch.out_rows[at] = pixel_at(out, line.image, line.y, x + at);
        }
        add_up(locate(product, block, line, x, scratch), product.b.matrix.depth.stride,
               block.columns, scratch);
        product.finish(product, {scratch.sums, kMostColumns + kWidth, scratch.out_rows, pixels,
                                 block.first_column, block.columns});
      }
    });
  }
};

void run(const Product& product, const Block& given, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  // Its columns are counted in whole vectors, the last of which has the remainder too.
  Block block = given;
  const Index channels = product.out.channels.size;
  if (block.first_column + block.columns + kWidth > channels) {
    block.columns = channels - block.first_column;
  }
  fill_runs<f32>(scratch.zeros, 0, 1, block.columns, 0);
  const auto [taps, stride, dilation, padding] = product.horizontal;
  auto* run_block = TapRuns<1, 1>::run;
  if (dilation == 1 && stride <= 2) {
    if (taps == 3) run_block = stride == 1 ? TapRuns<3, 1>::run : TapRuns<3, 2>::run;
    if (taps == 5) run_block = stride == 1 ? TapRuns<5, 1>::run : TapRuns<5, 2>::run;
  }
  run_block(product, block, scratch);
}

bool accepts(const Product& product) {
  const Axis& channels = product.x.channels;
  const Weights& b = product.b;
  return channels.size == product.out.channels.size && channels.size >= kWidth &&
         channels.stride == kSize<f32> && b.matrix.columns.stride == kSize<f32> &&
         b.matrix.depth.size <= kMostTaps && !b.encoding.is_half && !b.input_encoding.is_half;
}

Cuts cuts(const Product& product) {
  const Index channels = product.out.channels.size;
  return {.rows = {.length = count_pixels(product.out),
                   .step = kPixels,
                   .most = kPixels * 512,
                   .overhead = 32},
          .columns = {.length = channels - channels % kWidth,
                      .step = 16,
                      .most = kMostColumns - 16,
                      .overhead = 2}};
}

constexpr Method kMethod = {
    .itemsize = sizeof(f32),
    .depthwise = true,
    .scratch_bytes = sizeof(Scratch),
    .accepts = accepts,
    .cuts = cuts,
    .run = run,
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("float_line_depthwise", kMethod));
}  // namespace transom::TRANSOM_ISA
