// The arithmetic of the direct depthwise method: from a chunk of adjacent channels under each tap
// to its outputs, in registers.
#pragma once

#include "gemm/chunk.h"
#include "gemm/float_clamp.h"
#include "gemm/scale.h"
#include "gemm/sliding.h"

namespace transom::TRANSOM_ISA::gemm {

// A chunk's own part of the operands, with its columns side by side.
template <class T>
struct ChunkOperands {
  const T* weights;
  Index taps, tap_stride;
  const u32 *bias, *factors, *terms;
};

// Sums are taken in the order of the taps, as `float_depthwise` takes them.
class FloatChunk {
 public:
  using Element = f32;
  static constexpr int kTapsAtOnce = 1;

  struct Weights {
    F32 at[kChunkVectors];
  };

  // What all chunks share.
  struct Common {
    explicit Common(const Product& product) : clamp(product.stage) {}

    FloatClamp clamp;
  };

  void prepare(const Product&, const ChunkOperands<f32>& operands, Weights* weights) {
    for (Index tap = 0; tap < operands.taps; ++tap) {
      weights[tap] = read<Weights>(operands.weights + tap * operands.tap_stride);
    }
    // The bias brings the +0 that a sum is first added to.
    unroll<kChunkVectors>(
        [&](int at) { bias_[at] = load<f32>(operands.bias + at * kLanes) + 0.f; });
  }

  template <class EachStep>
  TRANSOM_INLINE void compute(const Common& common, const EachStep& each_step, Byte* out) const {
    F32 sums[kChunkVectors] = {};
    each_step([&](const Byte* const* inputs, Index offset, const Weights& weights) {
      unroll<kChunkVectors>([&](int at) {
        sums[at] = fma(load<f32>(inputs[0] + offset + at * sizeof(F32)), weights.at[at], sums[at]);
      });
    });
    unroll<kChunkVectors>(
        [&](int at) { store(out + at * sizeof(F32), common.clamp(sums[at] + bias_[at])); });
  }

 private:
  F32 bias_[kChunkVectors];
};

// Inputs keep their zero point, whose share is taken from the sums before they start. `Step` is
// `ChunkWords` or the like.
template <class Step, bool HasSignedInput>
class QuantizedChunk {
 public:
  using Element = u8;
  using Weights = Step;
  static constexpr int kTapsAtOnce = Step::kDepth;

  struct Common {
    explicit Common(const Product& product)
        : in_floats(product.stage.in_floats),
          lift(lift_of(product.stage)),
          zero_point(product.stage.zero_point + lift),
          output_flip(splat<u8>(lift)),
          low(splat<u8>(product.stage.low + lift)),
          high(splat<u8>(product.stage.high + lift)) {}

    bool in_floats;
    s32 lift, zero_point;
    U8 output_flip, low, high;
  };

  void prepare(const Product& product, const ChunkOperands<u8>& operands, Weights* weights) {
    const Encoding encoding = product.b.encoding;
    const auto zeros = Step::of([&](int) { return splat(product.b.input_encoding.zero); });
    S32 excess[kChunkVectors] = {};
    for (Index first = 0; first < operands.taps; first += kTapsAtOnce, ++weights) {
      *weights = Step::of([&](int at) {
        if (first + at >= operands.taps) return splat(encoding.zero);
        return load<u8>(operands.weights + (first + at) * operands.tap_stride) ^ encoding.flip;
      });
      weights->subtract(encoding.zero);
      zeros.add_to(excess, *weights);
    }

    is_ordinary_ = true;
    unroll<kChunkVectors>([&](int at) {
      const auto in_order_of_sums = [&](const u32* values) {
        return S32(load_groups(reinterpret_cast<const Byte*>(values + 4 * at), 16 * sizeof(u32)));
      };
      channels_[at] = {in_order_of_sums(operands.bias), in_order_of_sums(operands.factors),
                       in_order_of_sums(operands.terms)};
      is_ordinary_ &= is_ordinary(product, channels_[at]);
    });
    unroll<kChunkVectors>([&](int at) {
      const auto [bias, factors, terms] = channels_[at];
      start_[at] = (is_ordinary_ ? bias : S32{}) - excess[at];
      if (!is_ordinary_ || product.stage.in_floats) return;
      scales_[at] = OrdinaryScale(factors, terms, Common(product).zero_point);
    });
  }

  template <class EachStep>
  TRANSOM_INLINE void compute(const Common& common, const EachStep& each_step, Byte* out) const {
    S32 sums[kChunkVectors];
    unroll<kChunkVectors>([&](int at) { sums[at] = start_[at]; });
    each_step([&](const Byte* const* inputs, Index offset, const Weights& weights) {
      step_of([&](int at) { return inputs[at] + offset; }).add_to(sums, weights);
    });
    with_scale(common, [&](const auto& scale) { finish(common, scale, sums, out); });
  }

  // For weights that have a step for each column of the filter. `next_inputs(rows)` says where the
  // three inputs of a column lie.
  template <int Stride, class Next>
  TRANSOM_INLINE void slide(const Common& common, const Weights* weights, const Next& next_inputs,
                            Byte* out, Axis outputs) const {
    const auto next_column = [&] {
      const Byte* rows[3];
      next_inputs(rows);
      return step_of([&](int at) { return rows[min(at, 2)]; });
    };
    with_scale(common, [&](const auto& scale) {
      slide_filter<Stride>(outputs.size, start_, weights, next_column, [&](const S32* sums) {
        finish(common, scale, sums, out);
        out += outputs.stride;
      });
    });
  }

 private:
  template <class PlaceOf>
  TRANSOM_INLINE static Step step_of(const PlaceOf& place_of) {
    return Step::of(
        [&](int at) { return load<u8>(place_of(at)) ^ u8 { HasSignedInput ? 128 : 0 }; });
  }

  // Calls `body(scale)`, where `scale(sums, vector)` gives values that are yet to be clamped.
  template <class Body>
  TRANSOM_INLINE void with_scale(const Common& common, const Body& body) const {
    if (!is_ordinary_) [[unlikely]] {
      body([&](S32 sums, int at) {
        const S32 steps = scale_in_general(common.in_floats, sums, channels_[at]);
        return add_zero_point(steps, common.zero_point);
      });
    } else if (common.in_floats) {
      body([&](S32 sums, int at) {
        return round_in_floats(sums, channels_[at], common.zero_point);
      });
    } else {
      body([&](S32 sums, int at) { return scales_[at].apply(sums); });
    }
  }

  template <class Scale>
  TRANSOM_INLINE static void finish(const Common& common, const Scale& scale, const S32* sums,
                                    Byte* out) {
    U8 bytes;
    store_quarters<u8>(&bytes, scale(sums[0], 0), scale(sums[1], 1), scale(sums[2], 2),
                       scale(sums[3], 3));
    store(out, clamp(bytes, common.low, common.high) ^ common.output_flip);
  }

  bool is_ordinary_;
  S32 start_[kChunkVectors];
  OrdinaryScale scales_[kChunkVectors];
  Channels channels_[kChunkVectors];
};

}  // namespace transom::TRANSOM_ISA::gemm
