// Moving operands into the element type that a tile multiplies.
#pragma once

#include "gemm/product.h"
#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

template <class T, Index Count>
struct FixedVectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * Count)));
};
// A vector of a set length, whatever the ISA's own is.
template <class T, Index Count>
using Fixed = typename FixedVectorOf<T, Count>::type;

template <Index Bytes>
using Unsigned = std::conditional_t<
    Bytes == 1, u8, std::conditional_t<Bytes == 2, u16, std::conditional_t<Bytes == 4, u32, u64>>>;

// The size of the operand's element from which a T is made.
template <class T>
constexpr Index kSourceSize = kIsFloat<T> ? kSize<T> : 1;

// The T that stands for real zero. Words have room to subtract the zero point, and bytes do not.
template <class T>
TRANSOM_INLINE T zero_of(Encoding encoding) {
  if constexpr (sizeof(T) > 1) return 0;
  return static_cast<T>(encoding.zero + (std::is_signed_v<T> ? -128 : 0));
}

TRANSOM_INLINE S16 load_centred(const void* from, Encoding encoding) {
  return (load_u8_as_s16(from) ^ splat<s16>(encoding.flip)) - splat<s16>(encoding.zero);
}

template <Index Count, class T>
TRANSOM_INLINE void convert(const Byte* from, T* to, Encoding encoding) {
  if constexpr (kIsFloat<T>) {
    store(to, read<Fixed<T, Count>>(from));
  } else if constexpr (sizeof(T) == 1) {
    const u8 flip = encoding.flip ^ (std::is_signed_v<T> ? 0x80 : 0);
    store(to, read<Fixed<u8, Count>>(from) ^ flip);
  } else if constexpr (Count == kLanesOf<s16>) {
    store(to, load_centred(from, encoding));
  } else {
    const Fixed<u64, 2> bytes = {read<Unsigned<Count>>(from)};
    const S16 words = load_centred(&bytes, encoding);
    __builtin_memcpy(to, &words, Count * sizeof(T));
  }
}

// `rows` runs of `count` elements in an operand.
struct Runs {
  const Byte* data;
  Axis rows, elements;
};

// Uses the widest step that a run has room for, so that even a short one is never overrun.
template <Index Step, class T>
TRANSOM_INLINE void convert_dense(Runs from, T* to, Index to_stride, Encoding encoding) {
  if constexpr (Step > 1) {
    if (from.elements.size < Step) return convert_dense<Step / 2>(from, to, to_stride, encoding);
  }
  for (Index row = 0; row < from.rows.size; ++row) {
    for_each_step<Step>(from.elements.size, [&](Index at) {
      convert<Step>(from.data + at * kSourceSize<T>, to + at, encoding);
    });
    from.data += from.rows.stride;
    to += to_stride;
  }
}

inline void widen_runs(const Runs from, f32* to, Index to_stride) {
  const auto [count, stride] = from.elements;
  for (Index row = 0; row < from.rows.size; ++row, to += to_stride) {
    const Byte* run = from.data + row * from.rows.stride;
    if (stride == kSize<f16> && count >= kLanes) {
      for_each_step<kLanes>(count, [&](Index at) { store(to + at, load_half(run + at * stride)); });
      continue;
    }
    for (Index at = 0; at < count; ++at) {
      const f16 lanes[kLanes] = {read<f16>(run + at * stride)};
      const F32 widened = load_half(lanes);
      to[at] = read<f32>(&widened);
    }
  }
}

// The runs must not be empty.
template <class T>
void convert_runs(const Runs& runs, T* to, Index to_stride, Encoding encoding) {
  const Runs from = runs;  // a copy, which the stores cannot alias
  if constexpr (kIsFloat<T>) {
    if (encoding.is_half) return widen_runs(from, to, to_stride);
  }
  if (from.elements.stride == kSourceSize<T> && from.elements.size > 1) {
    return convert_dense<kLanesOf<T>>(from, to, to_stride, encoding);
  }
  for (Index at = 0; at < from.elements.size; ++at) {
    for (Index row = 0; row < from.rows.size; ++row) {
      const Byte* element = from.data + row * from.rows.stride + at * from.elements.stride;
      convert<1>(element, to + row * to_stride + at, encoding);
    }
  }
}

template <class T, Index Step = kLanesOf<T>>
void fill_runs(T* to, Index stride, Index rows, Index count, T value) {
  if (count < Step) {
    if constexpr (Step > 1) fill_runs<T, Step / 2>(to, stride, rows, count, value);
    return;
  }
  const Fixed<T, Step> values = Fixed<T, Step>{} + value;
  for (Index row = 0; row < rows; ++row, to += stride) {
    for_each_step<Step>(count, [&](Index at) { store(to + at, values); });
  }
}

// A stride for rows of `count` elements: an odd number of lines, which spreads them over the cache.
template <class T>
constexpr Index spread_stride(Index count) {
  return (divide_up(count * kSize<T>, kCacheLineBytes) | 1) * kCacheLineBytes / kSize<T>;
}

}  // namespace transom::TRANSOM_ISA::gemm
