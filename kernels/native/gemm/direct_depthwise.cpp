// Depthwise convolution with one filter a channel, straight from the input to the output.
//
// The unit of work is a span of at least a chunk's columns: a pixel's channels or, where those are
// few, the channels of several pixels in a line. Only a span that is not dense, or that the image's
// side cuts, goes through a buffer.

#include "gemm/depthwise_chunks.h"
#include "gemm/gather.h"
#if defined(__AVX512VNNI__)
#include "gemm/wide_depthwise.h"
#endif

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr Index kMostTaps = 256, kMostColumns = 256, kMostChunks = kMostColumns / kChunkColumns;
// Enough that a last chunk, which overlaps the one before it, repeats little.
constexpr Index kThinSpanColumns = 4 * kChunkColumns;

// Consecutive spans of a line.
struct Spans {
  // Where the first lies under each tap. A last step that is short of taps repeats the last.
  const Byte* inputs[kMostTaps];
  Byte* out;
  Index count;
};

template <class Chunk>
class DirectDepthwise {
  using T = typename Chunk::Element;
  using ChunkWeights = typename Chunk::Weights;
  static constexpr int kTapsAtOnce = Chunk::kTapsAtOnce;
  static_assert(kMostTaps % kTapsAtOnce == 0);

  struct alignas(kCacheLineBytes) Scratch {
    // [chunk][step]
    ChunkWeights weights[kMostChunks * kMostTaps / kTapsAtOnce];
    Chunk chunks[kMostChunks];
    // A span for each tap: of the weights at first, and later of the input.
    T taps[kMostTaps][kMostColumns];
    T zeros[kMostColumns], out[kMostColumns];
    u32 bias[kMostColumns], factors[kMostColumns], terms[kMostColumns];
  };

 public:
  static constexpr Index kScratchBytes = sizeof(Scratch);

  DirectDepthwise(const Product& product, const Block& block, Byte* memory)
      : product_(product),
        scratch_(*reinterpret_cast<Scratch*>(memory)),
        x_(columns_of(product.x, block)),
        out_(columns_of(product.out, block)),
        taps_(product.b.matrix.depth.size),
        channels_(block.columns),
        pixels_(channels_ < kChunkColumns ? kThinSpanColumns / channels_ : 1),
        input_step_(product.horizontal.stride * x_.width.stride),
        input_is_dense_(is_dense(x_, input_step_)),
        out_is_dense_(is_dense(out_, out_.width.stride)),
        slides_(kTapsAtOnce == 4 && pixels_ == 1 && can_slide(product)) {
    const Encoding encoding = product.b.input_encoding;
    fill_runs<T>(scratch_.zeros, 0, 1, columns(),
                 sizeof(T) == 1 ? encoding.zero ^ encoding.flip : 0);
    prepare_chunks(block.first_column);
  }

  void compute_line(const Line& line) {
    if constexpr (kTapsAtOnce == 4) {
      if (slides_) return product_.horizontal.stride == 1 ? slide<1>(line) : slide<2>(line);
    }
    const Index end = line.x + line.pixels;
    for (Index x = line.x; x < end; x += spans_.count * pixels_) {
      const Index pixels = min(pixels_, end - x);
      const bool writes_in_place = out_is_dense_ && pixels == pixels_;
      Byte* out = pixel_at(out_, line.image, line.y, x);
      spans_.out = writes_in_place ? out : reinterpret_cast<Byte*>(scratch_.out);
      spans_.count = 1;
      if (locate_inputs(line, x, pixels) && writes_in_place) {
        spans_.count = (min(end, end_of_interior()) - x) / pixels_;
      }
      taps_ == 9 ? compute_spans<9>() : compute_spans<0>();
      if (!writes_in_place) copy_out(out, pixels);
    }
  }

 private:
  static Image columns_of(Image image, const Block& block) {
    image.data += block.first_column * image.channels.stride;
    image.channels.size = block.columns;
    return image;
  }

  Index columns() const { return pixels_ * channels_; }
  Index chunk_start(Index chunk) const {
    return min(chunk * kChunkColumns, columns() - kChunkColumns);
  }

  // Whether a span's elements lie side by side, when its pixels are `step` apart.
  bool is_dense(const Image& image, Index step) const {
    return (channels_ == 1 || image.channels.stride == kSize<T>) &&
           (pixels_ == 1 || step == channels_ * kSize<T>);
  }

  // The first output whose last tap lies right of the image. Some output's must lie within it.
  Index end_of_interior() const {
    const Taps& across = product_.horizontal;
    return (x_.width.size - 1 - tap_position(across, 0, across.count - 1)) / across.stride + 1;
  }

  // Copies a value per channel to each pixel of a span.
  template <class Value>
  void spread(const void* values, Index first, Index stride, Value* to) const {
    using Bits = std::conditional_t<sizeof(Value) == 1, u8, f32>;
    const Byte* from = static_cast<const Byte*>(values) + first * stride;
    convert_runs({from, {pixels_, 0}, {channels_, stride}}, reinterpret_cast<Bits*>(to), channels_,
                 {});
  }

  void prepare_chunks(Index first_column) {
    const Matrix& b = product_.b.matrix;
    const Encoding encoding = product_.b.encoding;
    // For sliding, each column of the filter is a step, which a weight of zero fills up.
    if (slides_)
      fill_runs<T>(scratch_.taps[3], 4 * kMostColumns, 3, columns(), encoding.zero ^ encoding.flip);
    for (Index tap = 0; tap < taps_; ++tap) {
      spread(b.data + tap * b.depth.stride, first_column, b.columns.stride,
             scratch_.taps[slides_ ? tap % 3 * 4 + tap / 3 : tap]);
    }
    const Index channel = product_.first_channel + first_column;
    if (product_.bias) {
      spread(product_.bias, channel, product_.bias_stride, scratch_.bias);
    } else {
      fill_runs<u32>(scratch_.bias, 0, 1, columns(), 0);
    }
    if constexpr (sizeof(T) == 1) {
      const OutputStage& stage = product_.stage;
      spread(stage.factors, channel, stage.channel_step * kSize<s32>, scratch_.factors);
      spread(stage.terms, channel, stage.channel_step * kSize<s32>, scratch_.terms);
    }
    for (Index chunk = 0; chunk * kChunkColumns < columns(); ++chunk) {
      const Index at = chunk_start(chunk);
      scratch_.chunks[chunk].prepare(
          product_,
          {scratch_.taps[0] + at, slides_ ? 12 : taps_, kMostColumns, scratch_.bias + at,
           scratch_.factors + at, scratch_.terms + at},
          scratch_.weights + chunk * divide_up(taps_, kTapsAtOnce));
    }
  }

  // Finds what each tap reads for `pixels` outputs from `x` on. True if it is all read in place.
  bool locate_inputs(const Line& line, Index x, Index pixels) {
    const Taps &down = product_.vertical, &across = product_.horizontal;
    bool in_place = true;
    for (Index row = 0, tap = 0; row < down.count; ++row) {
      const Index y = tap_position(down, line.y, row);
      for (Index column = 0; column < across.count; ++column, ++tap) {
        const Index left = tap_position(across, x, column);
        const Index right = left + (pixels_ - 1) * across.stride;
        const void* input = scratch_.zeros;
        if (!contains(x_.height, y) || right < 0 || left >= x_.width.size) {
          in_place = false;
        } else if (input_is_dense_ && left >= 0 && right < x_.width.size) {
          input = pixel_at(x_, line.image, y, left);
        } else {
          copy_in(pixel_at(x_, line.image, y, 0), left, pixels, scratch_.taps[tap]);
          input = scratch_.taps[tap];
          in_place = false;
        }
        spans_.inputs[tap] = static_cast<const Byte*>(input);
      }
    }
    for (Index spare = taps_; spare % kTapsAtOnce; ++spare) {
      spans_.inputs[spare] = spans_.inputs[taps_ - 1];
    }
    return in_place;
  }

  // Gathers a span that starts at `left` in a line of the input.
  void copy_in(const Byte* line, Index left, Index pixels, T* to) const {
    const Index stride = product_.horizontal.stride;
    const Index begin = left < 0 ? divide_up(-left, stride) : 0;
    const Index end = left + (pixels - 1) * stride < x_.width.size
                          ? pixels
                          : divide_up(x_.width.size - left, stride);
    if (end - begin < pixels_) fill_runs(to, 0, 1, columns(), scratch_.zeros[0]);
    if (begin >= end) return;
    Runs runs = {line + left * x_.width.stride + begin * input_step_,
                 {end - begin, input_step_},
                 x_.channels};
    if (input_is_dense_) runs = {runs.data, {1, 0}, {(end - begin) * channels_, kSize<T>}};
    convert_runs(runs, to + begin * channels_, channels_, {});
  }

  void copy_out(Byte* to, Index pixels) const {
    const T* from = scratch_.out;
    if (out_is_dense_) {
      const Runs bytes = {
          reinterpret_cast<const Byte*>(from), {1, 0}, {pixels * channels_ * kSize<T>, 1}};
      return convert_runs(bytes, to, 0, {});
    }
    for (Index pixel = 0; pixel < pixels; ++pixel, to += out_.width.stride) {
      for (Index at = 0; at < channels_; ++at) store(to + at * out_.channels.stride, *from++);
    }
  }

  // `KnownTaps` is 0 for any number. Otherwise the taps' addresses stay in registers.
  template <int KnownTaps>
  [[gnu::noinline, gnu::flatten]] void compute_spans() const {
    constexpr int kKnownSteps = divide_up(KnownTaps, kTapsAtOnce);
    const Byte* known[KnownTaps + kTapsAtOnce];
    unroll<kKnownSteps * kTapsAtOnce>(
        [&](int tap) { known[tap] = spans_.inputs[min(tap, KnownTaps - 1)]; });
    const typename Chunk::Common common(product_);
    const Index steps = KnownTaps ? kKnownSteps : divide_up(taps_, kTapsAtOnce);
    const Index last = (columns() - kChunkColumns) * kSize<T>;
    const Index input_stride = pixels_ * input_step_, out_stride = pixels_ * out_.width.stride;
    const Scratch& scratch = scratch_;
    Byte* out = spans_.out;
    for (Index remaining = spans_.count, offset = 0; remaining > 0;
         --remaining, offset += input_stride, out += out_stride) {
      const Chunk* chunk = scratch.chunks;
      const ChunkWeights* weights = scratch.weights;
      for (Index at = 0;;
           at = min(at + kChunkColumns * kSize<T>, last), ++chunk, weights += steps) {
        const auto each_step = [&](const auto& add) {
          if constexpr (KnownTaps > 0) {
            unroll<kKnownSteps>(
                [&](int step) { add(known + step * kTapsAtOnce, offset + at, weights[step]); });
          } else {
            for (Index step = 0; step < steps; ++step) {
              add(spans_.inputs + step * kTapsAtOnce, offset + at, weights[step]);
            }
          }
        };
        chunk->compute(common, each_step, out + at);
        if (at == last) break;
      }
    }
  }

  template <int Stride>
  [[gnu::noinline, gnu::flatten]] void slide(const Line& line) const {
    const typename Chunk::Common common(product_);
    const Byte *zeros = scratch_.zeros, *lines[3];
    const Index width = x_.width.size;
    Index strides[3];
    unroll<3>([&](int row) {
      const Index y = tap_position(product_.vertical, line.y, row);
      lines[row] = contains(x_.height, y) ? pixel_at(x_, line.image, y, 0) : zeros;
      strides[row] = contains(x_.height, y) ? x_.width.stride : 0;
    });
    for (Index chunk = 0; chunk * kChunkColumns < channels_; ++chunk) {
      const Index at = chunk_start(chunk);
      Index x = tap_position(product_.horizontal, line.x, 0);
      const Byte* places[3];
      unroll<3>([&](int row) { places[row] = lines[row] + x * strides[row] + at; });
      const auto next_inputs = [&](const Byte** rows) {
        const bool is_inside = u64(x++) < u64(width);
        unroll<3>([&](int row) {
          rows[row] = is_inside ? places[row] : zeros;
          places[row] += strides[row];
        });
      };
      scratch_.chunks[chunk].template slide<Stride>(
          common, scratch_.weights + 3 * chunk, next_inputs,
          pixel_at(out_, line.image, line.y, line.x) + at, {line.pixels, out_.width.stride});
    }
  }

  const Product& product_;
  Scratch& scratch_;
  // The block's channels only.
  const Image x_, out_;
  const Index taps_, channels_;
  // Of a span.
  const Index pixels_;
  // Between the inputs of neighbouring outputs.
  const Index input_step_;
  const bool input_is_dense_, out_is_dense_, slides_;
  Spans spans_;
};

template <class Chunk>
void run(const Product& product, const Block& block, Byte* memory) {
  DirectDepthwise<Chunk> method(product, block, memory);
  for_each_line(block, product.out.height.size, product.out.width.size,
                [&](const Line& line) { method.compute_line(line); });
}

template <class Step>
void run_either_sign(const Product& product, const Block& block, Byte* memory) {
  if (product.b.input_encoding.flip) return run<QuantizedChunk<Step, true>>(product, block, memory);
  run<QuantizedChunk<Step, false>>(product, block, memory);
}

void run_quantized(const Product& product, const Block& block, Byte* memory) {
#if defined(TRANSOM_CHUNK_BYTES)
  if (product.b.encoding.zero == ChunkBytes::kZero) {
#if defined(__AVX512VNNI__)
    if (can_slide(product) && product.x.channels.size >= kWidth &&
        has_ordinary_bytes(product, block)) {
      return with_wide_scale(product.stage, [&]<class Scale>() {
        WideDepthwise<Scale, kMostColumns>::run(product, block);
      });
    }
#endif
    return run_either_sign<ChunkBytes>(product, block, memory);
  }
#endif
  run_either_sign<ChunkWords>(product, block, memory);
}

template <class Chunk>
bool accepts(const Product& product) {
  return product.out.channels.size == product.x.channels.size &&
         product.b.matrix.depth.size <= kMostTaps &&
         size_of(product.stage.type) == sizeof(typename Chunk::Element) &&
         !product.b.encoding.is_half && !product.addend &&
         product.stage.activation == Activation::kNone;
}

Cuts cuts(const Product& product) {
  constexpr Index kMostOutputs = 128 << 10;
  const Index channels = product.out.channels.size;
  // Blocks meet at a cache line's worth of bytes, so that two threads do not write to one.
  return {.rows = {.length = count_pixels(product.out),
                   .step = 1,
                   .most = kMostOutputs / min(channels, kMostColumns),
                   .overhead = 32},
          .columns = {
              .length = channels, .step = kCacheLineBytes, .most = kMostColumns, .overhead = 8}};
}

// `Chunk` is the one that needs the most scratch of those that `Run` uses.
template <class Chunk, auto Run>
constexpr Method kMethod = {
    .itemsize = sizeof(typename Chunk::Element),
    .depthwise = true,
    .scratch_bytes = DirectDepthwise<Chunk>::kScratchBytes,
    .accepts = accepts<Chunk>,
    .cuts = cuts,
    .run = Run,
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("direct_depthwise",
                         kMethod<QuantizedChunk<ChunkWords, false>, run_quantized>),
                exported("float_direct_depthwise", kMethod<FloatChunk, run<FloatChunk>>));
}  // namespace transom::TRANSOM_ISA
