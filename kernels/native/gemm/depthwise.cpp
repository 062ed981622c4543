// Depthwise convolution with any filter, multiplier and strides, vectorised over channels.
//
// The input under a patch of outputs is staged as padded floats, a strip of channels at a time.
// Quantized inputs go the same way: a fused multiply-add is the cheapest product that AVX2 has, and
// f32 holds a sum of `kMostTaps` products of centred bytes exactly.

#include "core/checkpoint.h"
#include "gemm/gather.h"
#include "gemm/prefetch.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr int kVectors = kStripColumns / kLanes;
// Enough pixels at a time to hide the latency of a multiply-add.
constexpr int kPixelsAtOnce = kLanes == 16 ? 8 : kLanes == 8 ? 6 : kLanes == 4 ? 4 : 1;
constexpr Index kMostTaps = 256, kMostStaged = 1024, kMostOutputs = 256, kPreferredStaged = 400;
// In input pixels, less the filter's border. Wider patches would be too low, and stage more twice.
constexpr Index kPatchWidth = 30;
static_assert(kMostTaps * 255 * 255 <= 1 << 24);

struct alignas(kCacheLineBytes) Scratch {
  f32 staged[kMostStaged][kStripColumns];
  f32 weights[kMostTaps][kStripColumns];
  u32 sums[kMostOutputs + kPixelsAtOnce][kStripColumns];
  // In `staged`: each output's first tap, and how far each tap is from the first.
  const f32* origins[kMostOutputs + kPixelsAtOnce];
  Index tap_offsets[kMostTaps];
  Byte* out_rows[kMostOutputs];
  // Strips cross the memory in an order that the hardware cannot foresee.
  GradualFetch next_input, next_output;
};

// How one axis is cut: into patches of outputs, and into passes over the taps.
struct Span {
  Taps taps;
  Index taps_per_pass, outputs, patches;

  Index staged(Index count) const {
    return (count - 1) * taps.stride + (taps_per_pass - 1) * taps.dilation + 1;
  }

  // Makes patches of even size that stage at most `room` pixels, or else have one output.
  void cut(Index length, Index room, Index most) {
    const Index fitting = max<Index>(room - staged(1), 0) / taps.stride + 1;
    patches = divide_up(length, min(fitting, most));
    outputs = divide_up(length, patches);
  }
};

struct Layout {
  Span down, across;
};

// A filter that is too large to stage whole takes a pass per row, or at worst per tap.
Layout lay_out(const Product& product) {
  Span down = {product.vertical, product.vertical.count, 1, 1};
  Span across = {product.horizontal, product.horizontal.count, 1, 1};
  const auto fits = [&] {
    return down.staged(1) <= kPreferredStaged / across.staged(1) &&
           down.taps_per_pass * across.taps_per_pass <= kMostTaps;
  };
  if (!fits()) down.taps_per_pass = 1;
  if (!fits()) across.taps_per_pass = 1;
  // A large filter gets more room, or its patches would be mostly border.
  const Index room = max(kPreferredStaged, min(kMostStaged, 8 * down.staged(1) * across.staged(1)));
  const Index width = min(room / down.staged(1), across.staged(1) - 1 + kPatchWidth);
  across.cut(product.out.width.size, width, kMostOutputs);
  down.cut(product.out.height.size, room / across.staged(across.outputs),
           kMostOutputs / across.outputs);
  return {down, across};
}

// Where a strip's values lie within a pixel of the input, or within a tap of the weights.
struct Channels {
  bool dense;
  Index offsets[kStripColumns];
};

// Column `c` reads channel `c / multiplier`. Columns before 0, in a narrow tensor, read channel 0.
Channels find_channels(Index first_column, Index multiplier, Index stride, Index itemsize) {
  Channels channels;
  channels.dense = first_column >= 0 && multiplier == 1 && stride == itemsize;
  for (Index at = 0; at < (channels.dense ? 1 : kStripColumns); ++at) {
    channels.offsets[at] = max<Index>(first_column + at, 0) / multiplier * stride;
  }
  return channels;
}

template <class T>
TRANSOM_INLINE F32 load_real(const void* from, Encoding encoding) {
  if constexpr (kIsFloat<T>) return load_as_float<T>(from);
  // The last bit of 2^23 is worth 1, so setting a byte in it adds the byte, with no conversion.
  const S32 bits = load_widened<u8>(from) ^ (bit_cast<s32>(0x1p23f) | encoding.flip);
  return bit_cast<F32>(bits) - (0x1p23f + encoding.zero);
}

template <class T>
void stage_pixels(const Byte* from, Axis pixels, const Channels& channels, Encoding encoding,
                  f32* to) {
  if constexpr (std::is_same_v<T, f32>) {
    if (encoding.is_half) return stage_pixels<f16>(from, pixels, channels, encoding, to);
  }
  const auto stage = [&](const auto& vector_at) {
    for (Index pixel = 0; pixel < pixels.size;
         ++pixel, from += pixels.stride, to += kStripColumns) {
      unroll<kVectors>([&](int part) { store(to + part * kLanes, vector_at(part * kLanes)); });
    }
  };
  const Index first = channels.offsets[0];
  if (channels.dense) {
    stage([&](Index at) { return load_real<T>(from + first + at * kSize<T>, encoding); });
  } else if (first == channels.offsets[kStripColumns - 1]) {
    stage([&](Index) {
      using Bits = Unsigned<sizeof(T)>;
      const auto copies = read<Bits>(from + first) - Fixed<Bits, kLanes>{};
      return load_real<T>(&copies, encoding);
    });
  } else {
    stage([&](Index at) {
      T values[kLanes];
      unroll<kLanes>([&](int lane) { values[lane] = read<T>(from + channels.offsets[at + lane]); });
      return load_real<T>(values, encoding);
    });
  }
}

struct Rectangle {
  Index image, top, left, height, width;
};

// What a patch of outputs reads in the pass that starts at `tap`.
Rectangle input_under(const Layout& layout, const Rectangle& patch, Index tap) {
  const auto& [down, across] = layout;
  return {patch.image, tap_position(down.taps, patch.top, tap / across.taps.count),
          tap_position(across.taps, patch.left, tap % across.taps.count), down.staged(patch.height),
          across.staged(patch.width)};
}

template <class T>
void stage_input(const Product& product, const Rectangle& area, const Channels& channels, f32* to) {
  const Image& x = product.x;
  const Index begin = clamp<Index>(-area.left, 0, area.width);
  const Index end = clamp(x.width.size - area.left, begin, area.width);
  const auto clear = [&](Index first, Index last) {
    for (Index at = first * kStripColumns; at < last * kStripColumns; at += kStripColumns) {
      unroll<kVectors>([&](int part) { store(to + at + part * kLanes, F32{}); });
    }
  };
  for (Index y = area.top; y < area.top + area.height; ++y, to += area.width * kStripColumns) {
    if (!contains(x.height, y) || begin == end) {
      clear(0, area.width);
      continue;
    }
    clear(0, begin);
    stage_pixels<T>(pixel_at(x, area.image, y, area.left + begin), {end - begin, x.width.stride},
                    channels, product.b.input_encoding, to + begin * kStripColumns);
    clear(end, area.width);
  }
}

template <class Sum>
[[gnu::flatten]] void add_taps(Index outputs, Index taps, bool resume, Scratch& scratch) {
  for (Index first = 0; first < outputs; first += kPixelsAtOnce) {
    scratch.next_input.take_turn();
    scratch.next_output.take_turn();
    const f32* origins[kPixelsAtOnce];
    F32 sums[kPixelsAtOnce * kVectors];
    unroll<kPixelsAtOnce>([&](int pixel) { origins[pixel] = scratch.origins[first + pixel]; });
    // Floats carry on where the last pass stopped, so their sums always follow the taps' order.
    const auto* before = reinterpret_cast<const F32*>(scratch.sums[first]);
    unroll<kPixelsAtOnce * kVectors>(
        [&](int at) { sums[at] = kIsFloat<Sum> && resume ? before[at] : F32{}; });
    for (Index tap = 0; tap < taps; ++tap) {
      const Index offset = scratch.tap_offsets[tap];
      unroll<kVectors>([&](int part) {
        const F32 weights = load<f32>(scratch.weights[tap] + part * kLanes);
        unroll<kPixelsAtOnce>([&](int pixel) {
          F32& sum = sums[pixel * kVectors + part];
          sum = fma(load<f32>(origins[pixel] + offset + part * kLanes), weights, sum);
        });
      });
    }
    using Sums = std::conditional_t<kIsFloat<Sum>, F32, S32>;
    auto* to = reinterpret_cast<Sums*>(scratch.sums[first]);
    const auto converted = [&](int at) {
      using Lanes = Fixed<f32, kLanes>;
      return bit_cast<Sums>(__builtin_convertvector(bit_cast<Lanes>(sums[at]), Fixed<Sum, kLanes>));
    };
    if (!kIsFloat<Sum> && resume) {
      unroll<kPixelsAtOnce * kVectors>([&](int at) { to[at] += converted(at); });
    } else {
      unroll<kPixelsAtOnce * kVectors>([&](int at) { to[at] = converted(at); });
    }
  }
}

// Fills in the addresses that all of a patch's strips and passes share.
void map_patch(const Image& out, const Layout& layout, const Rectangle& patch, Scratch& scratch) {
  const auto& [down, across] = layout;
  const Index line = across.staged(patch.width);
  Index output = 0, tap = 0;
  for (Index y = 0; y < patch.height; ++y) {
    for (Index x = 0; x < patch.width; ++x, ++output) {
      scratch.origins[output] =
          scratch.staged[y * down.taps.stride * line + x * across.taps.stride];
      scratch.out_rows[output] = pixel_at(out, patch.image, patch.top + y, patch.left + x);
    }
  }
  for (int spare = 0; spare < kPixelsAtOnce; ++spare) scratch.origins[output++] = scratch.staged[0];
  for (Index y = 0; y < down.taps_per_pass; ++y) {
    for (Index x = 0; x < across.taps_per_pass; ++x, ++tap) {
      scratch.tap_offsets[tap] =
          (y * down.taps.dilation * line + x * across.taps.dilation) * kStripColumns;
    }
  }
}

// Does the `count` columns that end at `end`. A short strip is filled up from the columns before.
template <class T, class Sum>
void run_strip(const Product& product, const Layout& layout, const Rectangle& patch, Index end,
               Index count, Scratch& scratch) {
  const auto& [down, across] = layout;
  const Matrix& b = product.b.matrix;
  const Index first = end - kStripColumns, multiplier = b.columns.size / product.x.channels.size;
  const auto size = [](Encoding encoding) { return encoding.is_half ? kSize<f16> : kSize<T>; };
  const Channels of_input =
      find_channels(first, multiplier, product.x.channels.stride, size(product.b.input_encoding));
  const Channels of_weights = find_channels(first, 1, b.columns.stride, size(product.b.encoding));
  const Index outputs = patch.height * patch.width;
  const Index taps = down.taps_per_pass * across.taps_per_pass;
  for (Index tap = 0; tap < b.depth.size; tap += taps) {
    if (tap > 0) checkpoint();
    stage_input<T>(product, input_under(layout, patch, tap), of_input, scratch.staged[0]);
    stage_pixels<T>(b.data + tap * b.depth.stride, {taps, b.depth.stride}, of_weights,
                    product.b.encoding, scratch.weights[0]);
    add_taps<Sum>(outputs, taps, tap > 0, scratch);
  }
  product.finish(product, {scratch.sums[0] + (kStripColumns - count), kStripColumns,
                           scratch.out_rows, outputs, end - count, count});
}

// Fetches an area of an image, if its pixels lie side by side.
GradualFetch fetch_of(const Image& image, const Rectangle& area, Index turns) {
  const Index pixel_bytes = image.channels.size * image.channels.stride;
  if (pixel_bytes <= 0 || image.width.stride != pixel_bytes) return {};
  return {pixel_at(image, area.image, area.top, area.left),
          {area.height, image.height.stride},
          area.width * image.width.stride,
          turns};
}

void fetch_next_patch(const Product& product, const Block& block, const Layout& layout,
                      const Rectangle& patch, Scratch& scratch) {
  const auto& [down, across] = layout;
  const Image& out = product.out;
  Rectangle next = patch;
  if ((next.left += across.outputs) >= out.width.size) next.left = 0, next.top += down.outputs;
  if (next.top >= out.height.size) next.top = 0, ++next.image;
  const Index turns = divide_up(block.columns, kStripColumns) *
                      divide_up(patch.height * patch.width, kPixelsAtOnce);
  const bool wanted = block.columns == out.channels.size && next.image < out.batch.size;
  scratch.next_input =
      wanted ? fetch_of(product.x, input_under(layout, next, 0), turns) : GradualFetch();
  scratch.next_output = wanted ? fetch_of(out, next, turns) : GradualFetch();
}

// A block's rows are patches.
template <class T, class Sum>
void run(const Product& product, const Block& block, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const Image& out = product.out;
  const Layout layout = lay_out(product);
  const Index height = layout.down.outputs, width = layout.across.outputs;
  for_each_line(block, layout.down.patches, layout.across.patches, [&](const Line& line) {
    for (Index at = line.x; at < line.x + line.pixels; ++at) {
      const Index top = line.y * height, left = at * width;
      const Rectangle patch = {line.image, top, left, min(height, out.height.size - top),
                               min(width, out.width.size - left)};
      map_patch(out, layout, patch, scratch);
      fetch_next_patch(product, block, layout, patch, scratch);
      for (Index column = 0; column < block.columns; column += kStripColumns) {
        const Index count = min(kStripColumns, block.columns - column);
        run_strip<T, Sum>(product, layout, patch, block.first_column + column + count, count,
                          scratch);
      }
    }
  });
}

Cuts cuts(const Product& product) {
  const Layout layout = lay_out(product);
  const Index patches = product.out.batch.size * layout.down.patches * layout.across.patches;
  // Blocks meet at a cache line's worth of bytes, so that two threads do not write to one.
  return {.rows = {.length = patches, .step = 1, .most = 8, .overhead = 4},
          .columns = {.length = product.out.channels.size,
                      .step = kCacheLineBytes,
                      .most = 1024,
                      .overhead = 0}};
}

template <class T, class Sum>
constexpr Method kMethod = {
    .itemsize = sizeof(T),
    .depthwise = true,
    .scratch_bytes = sizeof(Scratch),
    .cuts = cuts,
    .run = run<T, Sum>,
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("depthwise", kMethod<u8, s32>),
                exported("float_depthwise", kMethod<f32, f32>));
}  // namespace transom::TRANSOM_ISA
