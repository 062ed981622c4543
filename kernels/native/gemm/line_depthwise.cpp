// Depthwise convolution of f32 with one filter a channel, for at least a vector of channels.
//
// Neighbouring outputs of a line are summed together. With the filters that networks have they
// share their inputs, each of which is then loaded once for a row of the filter.

#include "gemm/add_product.h"
#include "gemm/float_clamp.h"
#include "gemm/gather.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr int kPixels = 7;
// The columns that are taken at a time; a last span may have a vector's worth more.
constexpr Index kMostTaps = 121, kSpan = 192, kMostColumns = kSpan + kLanes;
constexpr Index kMostSums = kPixels * (kMostColumns + kLanes);

struct alignas(kCacheLineBytes) Scratch {
  // [pixel][column], for the pixels that are not finished yet.
  f32 sums[kMostSums];
  // [tap][column]
  f32 weights[kMostTaps * (kMostColumns + kLanes)];
  f32 zeros[kMostColumns];
  // For each run of taps that meets the image: its inputs, and then its first weights.
  const Byte* addresses[kMostTaps * (kPixels + 1)];
  Byte* out_rows[kMostSums / kLanes];
};

// A run is `Taps` neighbouring taps, under which outputs lie `Stride` inputs apart. Runs of one tap
// serve for any filter.
template <int Taps, int Stride>
class TapRuns {
  static constexpr int kInputs = (kPixels - 1) * Stride + Taps;

 public:
  // For a block of one span.
  static void run(const Product& product, const Block& block, Scratch& scratch) {
    const Image &image = product.x, &out = product.out;
    const auto& across = product.horizontal;
    const Matrix& b = product.b.matrix;
    const Index pitch = round_up(block.columns, kLanes), room = kMostSums / pitch - kPixels;
    convert_runs({b.data + block.first_column * b.columns.stride,
                  b.depth,
                  {block.columns, b.columns.stride}},
                 scratch.weights, pitch, product.b.encoding);
    const bool finishes_here = has_plain_floats(product) && !product.addend;
    const Byte* bias =
        product.bias ? product.bias + (product.first_channel + block.first_column) * kSize<f32>
                     : reinterpret_cast<const Byte*>(scratch.zeros);
    const FloatClamp clamp(product.stage);
    const Index out_stride = out.width.stride;
    Index waiting = 0;
    const auto finish = [&] {
      product.finish(product, {scratch.sums, pitch, scratch.out_rows, waiting, block.first_column,
                               block.columns});
      waiting = 0;
    };
    for_each_line(block, out.height.size, out.width.size, [&](const Line& line) {
      const Byte* const* last_run = nullptr;
      // While no tap meets the image's sides, one list serves with a growing shift.
      Index shift = 0;
      bool was_inside = false;
      for (Index x = line.x, end = line.x + line.pixels; x < end; x += kPixels) {
        const bool is_inside =
            tap_position(across, x, 0) >= 0 &&
            tap_position(across, x + kPixels - 1, across.count - 1) < image.width.size;
        if (is_inside && was_inside) {
          shift += kPixels * across.stride * image.width.stride;
        } else {
          last_run = locate(product, block, line, x, pitch, scratch);
          shift = 0;
        }
        was_inside = is_inside;
        Byte* to = pixel_at(out, line.image, line.y, x);
        if (finishes_here && end - x >= kPixels) {
          to += block.first_column * kSize<f32>;
          add_up(scratch.addresses, last_run, shift, block.columns, pitch,
                 [=](int pixel, Index column, F32 sum) {
                   const Index offset = column * kSize<f32>;
                   // The bias brings the +0 that a sum is first added to.
                   store(to + pixel * out_stride + offset,
                         clamp(sum + (load<f32>(bias + offset) + 0.f)));
                 });
          continue;
        }
        f32* sums = scratch.sums + waiting * pitch;
        add_up(
            scratch.addresses, last_run, shift, block.columns, pitch,
            [=](int pixel, Index column, F32 sum) { store(sums + pixel * pitch + column, sum); });
        for (Index at = min<Index>(kPixels, end - x); at > 0; --at, to += out_stride) {
          scratch.out_rows[waiting++] = to;
        }
        if (waiting > room) finish();
      }
    });
    finish();
  }

 private:
  // Lists the runs for the outputs from `x` on, and returns the end of the list.
  static const Byte** locate(const Product& product, const Block& block, const Line& line, Index x,
                             Index pitch, Scratch& scratch) {
    const Image image = product.x;
    const auto down = product.vertical, across = product.horizontal;
    const Index step = Taps > 1 ? 1 : across.stride;
    const Byte** to = scratch.addresses;
    for (Index row = 0; row < down.count; ++row) {
      const Index y = tap_position(down, line.y, row);
      if (!contains(image.height, y)) continue;
      for (Index column = 0; column < across.count; column += Taps) {
        const Index left = tap_position(across, x, column);
        const Byte* origin = pixel_at(image, line.image, y, left) + block.first_column * kSize<f32>;
        unroll<kInputs>([&](int at) {
          const bool is_inside = u64(left + at * step) < u64(image.width.size);
          *to++ = is_inside ? origin : reinterpret_cast<const Byte*>(scratch.zeros);
          origin += step * image.width.stride;
        });
        *to++ = reinterpret_cast<Byte*>(scratch.weights + (row * across.count + column) * pitch);
      }
    }
    return to;
  }

  // Calls `put(pixel, column, sum)` for each vector.
  template <class Put>
  [[gnu::noinline, gnu::flatten]] static void add_up(const Byte* const* runs,
                                                     const Byte* const* end, Index shift,
                                                     Index columns, Index pitch, const Put put) {
    for_each_step<kLanes>(columns, [&](Index column) {
      const Index offset = column * kSize<f32> + shift;
      F32 sums[kPixels] = {};
      for (const Byte* const* run = runs; run != end; run += kInputs + 1) {
        F32 weights[Taps];
        unroll<Taps>([&](int tap) {
          weights[tap] = load<f32>(run[kInputs] + (tap * pitch + column) * kSize<f32>);
        });
        unroll<kInputs>([&](int input) {
          const F32 values = load<f32>(run[input] + offset);
          unroll<kPixels>([&](int pixel) {
            const int tap = input - pixel * Stride;
            if (tap >= 0 && tap < Taps) add_product(sums[pixel], values, weights[tap]);
          });
        });
      }
      unroll<kPixels>([&](int pixel) { put(pixel, column, sums[pixel]); });
    });
  }
};

void run(const Product& product, const Block& block, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const auto [taps, stride, dilation, padding] = product.horizontal;
  auto* run_span = TapRuns<1, 1>::run;
  if (dilation == 1 && stride <= 2) {
    if (taps == 3) run_span = stride == 1 ? TapRuns<3, 1>::run : TapRuns<3, 2>::run;
    if (taps == 5) run_span = stride == 1 ? TapRuns<5, 1>::run : TapRuns<5, 2>::run;
  }
  // Blocks count whole vectors only, and the last of them has the remainder too.
  Index end = block.first_column + block.columns;
  if (end + kLanes > product.out.channels.size) end = product.out.channels.size;
  fill_runs<f32>(scratch.zeros, 0, 1, kMostColumns, 0);
  for (Block span = block; span.first_column < end; span.first_column += span.columns) {
    const Index remaining = end - span.first_column;
    span.columns = remaining <= kMostColumns ? remaining : kSpan;
    run_span(product, span, scratch);
  }
}

bool accepts(const Product& product) {
  const Axis& channels = product.x.channels;
  return channels.size == product.out.channels.size && channels.size >= kLanes &&
         channels.stride == kSize<f32> && product.b.matrix.depth.size <= kMostTaps &&
         !product.b.input_encoding.is_half;
}

Cuts cuts(const Product& product) {
  const Index channels = product.out.channels.size;
  return {
      .rows = {.length = count_pixels(product.out),
               .step = kPixels,
               .most = kPixels * 1024,
               .overhead = 32},
      .columns = {
          .length = channels - channels % kLanes, .step = 16, .most = 16 * kSpan, .overhead = 2}};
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
