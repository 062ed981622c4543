// The lane layer: vector operations with NEON's meaning, on NEON, on AVX2 or on one scalar lane.
//
// `Vec<T>` holds `kLanesOf<T>` elements. C++'s operators work on it lane by lane, integers wrap,
// and a comparison gives a mask for `mask ? a : b`. No pointer needs alignment. Each ISA's header
// adds these, and they give the same bits on all:
//
//   add_sat, subtract_sat (a, b)    clamped to a type of up to 32 bits
//   min, max (a, b)                 for F32 a NaN wins, and -0 is below +0
//   fma(a, b, c)                    a * b + c, rounded once
//   multiply_q31(a, b)              (a * b + 2^30) >> 31 for b >= 0 (sqrdmulh)
//   shift_left_sat(a, places)       0 to 31 places, per lane
//   shift_right_round(a, places)    likewise; ties go away from zero
//   to_float(S32), floor, rint, sqrt
//   round_to_int, truncate_to_int   ties to even; toward zero. They saturate, and NaN gives 0
//   round_for_narrowing             a cheaper round_to_int, right within +-2^30; it gives some
//                                   value beyond that for the rest, and any value for NaN
//   round_small                     cheaper still, for values within +-2^30 only
//   any(mask), first_set<T>(mask)   whether a lane is set; the first that is, or kLanesOf<T> - 1
//   load_widened<T>(from)           kLanes integers of up to 32 bits, as S32
//   store_saturated<T>(to, S32...)  one or four vectors, clamped to a type of 8 or 16 bits
//   load_quarter<T>(from, q)        a quarter of 4 * kLanes bytes as S32, counted from T's lowest
//   store_quarters<T>(to, S32...)   saturates them back; which bytes share a quarter is open
//   load_half, store_half           kLanes f16, as F32
//   load_u8_as_s16                  half a vector of bytes
//   look_up_256(table, U8)          a byte of the table for each lane
//   running_sums(S32), splat_last   each lane plus those before it; the last lane in all
//   stream(to, Vec), end_streaming  an aligned store that bypasses the cache, if `kCanStream`
//
// With more than one lane, a vector is also one or two groups of 16 bytes, and has:
//
//   store_saturated_bytes<T>        two S16, clamped to a type of 8 bits
//   shift_down<Bytes>(U8)           moves the bytes from `Bytes` up to twice that to the front
//   load_groups(from, stride)       with a stride between the groups
//   store_groups(to, stride, U8)    likewise, and in order
//   store_grouped(to, U8[])         the first group of every vector, and then the second
//   shuffle(U8, indices)            within each group; an index of 128 gives 0
//   zip_low, zip_high <Size>(a, b)  interleave the elements of each group's lower or upper half
//
// This header and what includes it are compiled once per ISA. They must not call into the standard
// library: see check_symbols.cmake.
#pragma once

#include <type_traits>

#include "core/types.h"

#if defined(TRANSOM_SCALAR_LANES)
#include "lanes/scalar.h"
#elif defined(TRANSOM_WIDE_LANES)
#include "lanes/avx512.h"
#elif defined(__AVX2__)
#include "lanes/avx2.h"
#else
#include "lanes/neon.h"
#endif

namespace transom::TRANSOM_ISA {

template <class T>
constexpr Index kLanesOf = sizeof(Vec<T>) / sizeof(T);
constexpr Index kLanes = kLanesOf<s32>;

template <class T>
constexpr Index kSize = sizeof(T);

template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T> || std::is_same_v<T, f16>;

template <class T>
constexpr T kHighest = static_cast<T>(~u64{0} >> (64 - 8 * sizeof(T) + std::is_signed_v<T>));
template <class T>
constexpr T kLowest = static_cast<T>(~kHighest<T>);

template <class T>
TRANSOM_INLINE Vec<T> load(const void* from) {
  return read<Vec<T>>(from);
}

template <class T>
TRANSOM_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // subtracting zero keeps the sign of a zero
}

// Of integer vectors, and of plain numbers.
template <class V>
TRANSOM_INLINE constexpr V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
TRANSOM_INLINE constexpr V max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
TRANSOM_INLINE constexpr V clamp(V value, V low, V high) {
  return min(max(value, low), high);
}

// kLanes elements of any type but u32 and s64.
template <class T>
TRANSOM_INLINE F32 load_as_float(const void* from) {
  if constexpr (std::is_same_v<T, f32>) {
    return load<f32>(from);
  } else if constexpr (std::is_same_v<T, f16>) {
    return load_half(from);
  } else {
    return to_float(load_widened<T>(from));
  }
}

template <class T>
TRANSOM_INLINE void store_float(void* to, F32 values) {
  if constexpr (std::is_same_v<T, f16>) {
    store_half(to, values);
  } else {
    store(to, values);
  }
}

// kLanesOf<s64> integers of any type.
template <class T>
TRANSOM_INLINE Vec<s64> load_widened_64(const void* from) {
#if defined(TRANSOM_SCALAR_LANES)
  return read<T>(from);
#else
#if defined(__AVX2__) && !defined(TRANSOM_WIDE_LANES)  // GCC converts these lane by lane
  if constexpr (sizeof(T) < 8) {
    return Vec<s64>(widen_to_64<T>(sizeof(T) == 4   ? load_128(from)
                                   : sizeof(T) == 2 ? _mm_loadu_si64(from)
                                                    : _mm_cvtsi32_si128(read<s32>(from))));
  }
#endif
  typedef T Narrow __attribute__((vector_size(kLanesOf<s64> * sizeof(T))));
  return __builtin_convertvector(read<Narrow>(from), Vec<s64>);
#endif
}

// Each lane's own position.
template <class T>
TRANSOM_INLINE Vec<T> lane_numbers() {
  struct Numbers {
    T of[kLanesOf<T>];
  };
  constexpr Numbers kNumbers = [] {
    Numbers numbers{};
    for (int lane = 0; lane < kLanesOf<T>; ++lane) numbers.of[lane] = static_cast<T>(lane);
    return numbers;
  }();
  return bit_cast<Vec<T>>(kNumbers);
}

// Combines all lanes, halving their number at each step.
template <class T, int Bytes = sizeof(Vec<T>) / 2, class Combine>
TRANSOM_INLINE T fold_lanes(Vec<T> values, [[maybe_unused]] const Combine& combine) {
#if !defined(TRANSOM_SCALAR_LANES)
  if constexpr (Bytes >= sizeof(T)) {
    return fold_lanes<T, Bytes / 2>(combine(values, Vec<T>(shift_down<Bytes>(U8(values)))),
                                    combine);
  }
#endif
  return read<T>(&values);
}

// Calls `body(index)` for each index below N, written out so that arrays stay in registers.
template <int N, class Body>
TRANSOM_INLINE void unroll(const Body& body) {
#pragma GCC unroll 32
  for (int index = 0; index < N; ++index) body(index);
}

// Calls `body(at)` for steps that cover [0, count), which holds at least one. The last overlaps
// the one before it, so a tail needs neither its own arithmetic nor memory past the end.
template <Index Step, class Body>
TRANSOM_INLINE void for_each_step(Index count, const Body& body) {
  const Index last = count - Step;
  for (Index at = 0; at < last; at += Step) body(at);
  body(last);
}

}  // namespace transom::TRANSOM_ISA
