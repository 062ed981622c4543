// The common output stages in 512-bit vectors.
//
// A writer serves a row of an AMX tile: up to 32 columns from `column` on, side by side.
#pragma once

#include "gemm/scale.h"
#include "gemm/tiles/avx512_vnni.h"

namespace transom::TRANSOM_ISA::gemm {

// As `Channels`, for a strip.
struct WideChannels {
  WideIntegers bias, factors, terms;
};

// The strip from `column` on, where `remaining` columns are left.
TRANSOM_INLINE WideChannels load_channels(const Product& product, Index column, Index remaining) {
  const Index channel = product.first_channel + column, count = min(remaining, kWidth);
  const Index entry = channel * product.stage.channel_step, stride = product.bias_stride;
  WideIntegers bias = {};
  if (product.bias && stride == kSize<s32>) {
    bias =
        WideIntegers(_mm512_maskz_loadu_epi32((1 << count) - 1, product.bias + channel * stride));
  } else if (product.bias) {
    s32 values[kWidth] = {};
    for (Index at = 0; at < count; ++at)
      values[at] = read<s32>(product.bias + (channel + at) * stride);
    bias = read<WideIntegers>(values);
  }
  return {bias, read<WideIntegers>(product.stage.factors + entry),
          read<WideIntegers>(product.stage.terms + entry)};
}

// Whether the block's outputs are adjacent bytes, and its stage `is_ordinary`.
[[gnu::flatten]] inline bool has_ordinary_bytes(const Product& product, const Block& block) {
  if (size_of(product.stage.type) != 1 || product.out.channels.stride != 1) return false;
  for (Index at = 0; at < block.columns; at += kWidth) {
    const auto [bias, factors, terms] =
        load_channels(product, block.first_column + at, block.columns - at);
    for (Index lane = 0; lane < kWidth; lane += kLanes) {
      const auto half = [&](const WideIntegers& values) {
        return load<s32>(reinterpret_cast<const s32*>(&values) + lane);
      };
      if (!is_ordinary(product, {half(bias), half(factors), half(terms)})) return false;
    }
  }
  return true;
}

// Plain sums.
class SumWriter {
 public:
  TRANSOM_INLINE SumWriter(const Product&, Index column, Index columns)
      : offset_(column * kSize<s32>), present_((u64{1} << columns) - 1) {}

  TRANSOM_INLINE void write(WideIntegers left, WideIntegers right, Byte* row) const {
    Byte* to = row + offset_;
    _mm512_mask_storeu_epi32(to, present_, __m512i(left));
    _mm512_mask_storeu_epi32(to + sizeof left, present_ >> kWidth, __m512i(right));
    // What follows is written soon, by the next tile or the next row.
    __builtin_prefetch(to + 2 * kCacheLineBytes);
    __builtin_prefetch(to + 3 * kCacheLineBytes);
  }

 private:
  Index offset_;
  u32 present_;
};

TRANSOM_INLINE WideIntegers pick(__m512i first, __m512i second, WideIntegers lanes) {
  return WideIntegers(_mm512_permutex2var_epi32(first, __m512i(lanes), second));
}

// The arithmetic of scale.h. One 64-bit addition brings in both roundings and the zero point.
// `BeforeRelu` says that negative values will be clamped, so their ties may go either way.
template <bool BeforeRelu>
class WideFixedScale {
 public:
  WideFixedScale() = default;
  TRANSOM_INLINE WideFixedScale(WideIntegers multipliers, WideIntegers shifts, s32 zero_point) {
    const WideIntegers offsets = (2 * zero_point + 1) << (shifts - 1);
    multipliers_ = multipliers;
    odd_multipliers_ = odd(multipliers);
    shifts_ = shifts - (32 - kPoint);
    even_offsets_ = widen(offsets);
    odd_offsets_ = widen(odd(offsets));
  }

  // Each 16 bytes hold four values from the left, and then four from the right.
  TRANSOM_INLINE static __m512i words(const WideFixedScale* scales, WideIntegers left,
                                      WideIntegers right) {
    return _mm512_packs_epi32(scales[0].apply(left), scales[1].apply(right));
  }

 private:
  // The product's units begin at this bit. Ties need the lowest, so the sums are then doubled.
  static constexpr int kPoint = BeforeRelu ? 31 : 32;

  TRANSOM_INLINE __m512i apply(WideIntegers sums) const {
    if constexpr (BeforeRelu) return __m512i(upper_halves(sums) >> shifts_);
    // The sum's sign stands in for the product's: they differ only at 0, which is no tie.
    return __m512i((upper_halves(sums + sums) + (sums >> 31)) >> shifts_);
  }

  TRANSOM_INLINE static __m512i widen(WideIntegers offsets) {
    return ((__m512i(offsets) << 32) + (s64{1} << 31)) >> (32 - kPoint);
  }

  TRANSOM_INLINE WideIntegers upper_halves(WideIntegers sums) const {
    return pick(multiply_even(sums, multipliers_) + even_offsets_,
                multiply_even(odd(sums), odd_multipliers_) + odd_offsets_,
                WideIntegers{1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31});
  }

  // The masks keep GCC from warning of its own headers' undefined vectors.
  TRANSOM_INLINE static WideIntegers odd(WideIntegers values) {
    return WideIntegers(_mm512_maskz_shuffle_epi32(0xFFFF, __m512i(values), _MM_PERM_DDBB));
  }
  TRANSOM_INLINE static __m512i multiply_even(WideIntegers a, WideIntegers b) {
    return _mm512_maskz_mul_epi32(0xFF, __m512i(a), __m512i(b));
  }

  WideIntegers multipliers_, odd_multipliers_, shifts_;
  __m512i even_offsets_, odd_offsets_;
};

// The arithmetic of `round_in_floats`.
class WideFloatScale {
 public:
  WideFloatScale() = default;
  TRANSOM_INLINE WideFloatScale(WideIntegers scales, WideIntegers offsets, s32 zero_point)
      : scales_(Fixed<f32, kWidth>(scales)),
        offsets_(Fixed<f32, kWidth>(offsets)),
        zero_point_(_mm512_set1_epi16(zero_point)) {}

  TRANSOM_INLINE static __m512i words(const WideFloatScale* scales, WideIntegers left,
                                      WideIntegers right) {
    return _mm512_adds_epi16(_mm512_packs_epi32(scales[0].steps(left), scales[1].steps(right)),
                             scales->zero_point_);
  }

 private:
  TRANSOM_INLINE __m512i steps(WideIntegers sums) const {
    return _mm512_maskz_cvtps_epi32(
        0xFFFF, __builtin_convertvector(sums, Fixed<f32, kWidth>) * scales_ + offsets_);
  }

  Fixed<f32, kWidth> scales_, offsets_;
  __m512i zero_point_;
};

// From four vectors of sums to bytes, through scales whose zero point is raised by `lift_of`. Each
// 16 bytes hold four values of every vector.
class WideNarrowing {
 public:
  TRANSOM_INLINE explicit WideNarrowing(const OutputStage& stage)
      : flip_(_mm512_set1_epi8(lift_of(stage))),
        low_(_mm512_set1_epi8(stage.low) ^ flip_),
        high_(_mm512_set1_epi8(stage.high) ^ flip_) {}

  template <class Scale>
  TRANSOM_INLINE __m512i operator()(const Scale* scales, const WideIntegers* sums) const {
    const __m512i bytes = _mm512_packus_epi16(Scale::words(scales, sums[0], sums[1]),
                                              Scale::words(scales + 2, sums[2], sums[3]));
    return _mm512_min_epu8(_mm512_max_epu8(bytes, low_), high_) ^ flip_;
  }

 private:
  __m512i flip_, low_, high_;
};

// Calls `body<Scale>()` with the one that suits an ordinary stage.
template <class Body>
TRANSOM_INLINE auto with_wide_scale(const OutputStage& stage, const Body& body) {
  if (stage.in_floats) return body.template operator()<WideFloatScale>();
  if (stage.low >= stage.zero_point) return body.template operator()<WideFixedScale<true>>();
  return body.template operator()<WideFixedScale<false>>();
}

// Bytes of either sign, for a stage that `is_ordinary`. The sums include the bias.
template <class Scale>
class ByteWriter {
 public:
  TRANSOM_INLINE ByteWriter(const Product& product, Index column, Index columns)
      : scales_{scale(product, column),
                scale(product, columns > kWidth ? column + kWidth : column)},
        low_(_mm512_set1_epi16(product.stage.low)),
        high_(_mm512_set1_epi16(product.stage.high)),
        offset_(column),
        present_((u64{1} << columns) - 1) {}

  TRANSOM_INLINE void write(WideIntegers left, WideIntegers right, Byte* row) const {
    const __m512i words = Scale::words(scales_, left, right);
    const __m512i clamped = _mm512_min_epi16(_mm512_max_epi16(words, low_), high_);
    const __m512i bytes = _mm512_shuffle_epi8(clamped, _mm512_set1_epi64(0x0E0C0A0806040200));
    const WideIntegers ordered = pick(bytes, bytes, WideIntegers{0, 4, 8, 12, 1, 5, 9, 13});
    _mm256_mask_storeu_epi8(row + offset_, present_, read<__m256i>(&ordered));
  }

 private:
  TRANSOM_INLINE static Scale scale(const Product& product, Index column) {
    const OutputStage& stage = product.stage;
    const Index entry = (product.first_channel + column) * stage.channel_step;
    return {read<WideIntegers>(stage.factors + entry), read<WideIntegers>(stage.terms + entry),
            stage.zero_point};
  }

  Scale scales_[2];
  __m512i low_, high_;
  Index offset_;
  u32 present_;
};

}  // namespace transom::TRANSOM_ISA::gemm
