// The operations of the expression language, whose expr/language.py defines them.
//
// A pack is N elements in as many vectors as their type needs, so that one formula can mix widths.
// These functions are left to `gnu::flatten` to inline, which keeps an unoptimised build quick.
#pragma once

#include <utility>

#include "lanes/lanes.h"
#if !defined(TRANSOM_WIDE_LANES)
#include "lanes/output_stage.h"
#endif

#define TRANSOM_EACH_VECTOR(pack) \
  _Pragma("GCC unroll 8") for (int i = 0; i < decltype(pack)::kVectors; ++i)

namespace transom::TRANSOM_ISA {

template <class T, Index N>
struct Pack {
  static constexpr int kVectors = N / kLanesOf<T>;
  Vec<T> of[kVectors];
};

template <Index Bytes>
using Signed = std::conditional_t<
    Bytes == 1, s8, std::conditional_t<Bytes == 2, s16, std::conditional_t<Bytes == 4, s32, s64>>>;

// ---- Loads, stores and constants ----

// For what the lanes lack. The fixed count lets the compiler vectorise what it can.
template <class To, class From, Index N, class Compute>
inline Pack<To, N> each_element(const Pack<From, N>& a, const Pack<From, N>& b,
                                const Compute& compute) {
  From x[N], y[N];
  To results[N];
  store(x, a);
  store(y, b);
  for (Index at = 0; at < N; ++at) results[at] = static_cast<To>(compute(x[at], y[at]));
  return read<Pack<To, N>>(results);
}

// Elements that are stored as the same or a narrower type.
template <class T, class Stored, Index N>
inline Pack<T, N> load_pack(const void* from) {
  Pack<T, N> r;
  TRANSOM_EACH_VECTOR(r) {
    const Byte* part = static_cast<const Byte*>(from) + i * kLanesOf<T> * kSize<Stored>;
    if constexpr (std::is_same_v<T, Stored>) {
      r.of[i] = load<T>(part);
    } else if constexpr (std::is_same_v<T, f32>) {
      r.of[i] = load_as_float<Stored>(part);
    } else if constexpr (std::is_same_v<T, f64>) {
      // Small whole numbers are exact in the low bits of 1.5 * 2^52.
      const Vec<f64> base = splat(0x1.8p52);
      r.of[i] = bit_cast<Vec<f64>>(load_widened_64<Stored>(part) + bit_cast<Vec<s64>>(base)) - base;
    } else if constexpr (sizeof(T) == 8) {
      r.of[i] = load_widened_64<Stored>(part);
    } else if constexpr (sizeof(T) == 4) {
      r.of[i] = Vec<T>(load_widened<Stored>(part));
    } else {
      const S16 bytes = load_u8_as_s16(part);
      r.of[i] = Vec<T>(std::is_signed_v<Stored> ? S16((bytes ^ 128) - 128) : bytes);
    }
  }
  return r;
}

template <class Stored, class T, Index N>
inline void store_pack(Byte* to, Pack<T, N> p) {
  TRANSOM_EACH_VECTOR(p) {
    if constexpr (std::is_same_v<Stored, f16>) {
      store_half(to + i * kLanes * kSize<f16>, p.of[i]);
    } else {
      store(to + i * kSize<Vec<T>>, p.of[i]);
    }
  }
}

template <class T, Index N, class Number>
inline Pack<T, N> fill(Number value) {
  Pack<T, N> r;
  TRANSOM_EACH_VECTOR(r) r.of[i] = splat(static_cast<T>(value));
  return r;
}

// ---- Conversions ----

template <class To, class From, Index N>
inline Pack<To, N> view(const Pack<From, N>& p) {
  Pack<To, N> r;
  TRANSOM_EACH_VECTOR(r) r.of[i] = bit_cast<Vec<To>>(p.of[i]);
  return r;
}

#if !defined(TRANSOM_SCALAR_LANES)
// The lower half of each integer.
template <class Half, class From, Index N, size_t... Lane>
inline Pack<Half, N> lower_halves(const Pack<From, N>& p, std::index_sequence<Lane...>) {
  Pack<Half, N> r;
  TRANSOM_EACH_VECTOR(r) {
    r.of[i] =
        __builtin_shufflevector(Vec<Half>(p.of[2 * i]), Vec<Half>(p.of[2 * i + 1]), (2 * Lane)...);
  }
  return r;
}
#endif

template <class To, class From, Index N>
inline Pack<To, N> convert(const Pack<From, N>& p) {
  if constexpr (std::is_same_v<To, f32> && std::is_same_v<From, s32>) {
    Pack<f32, N> r;
    TRANSOM_EACH_VECTOR(r) r.of[i] = to_float(p.of[i]);
    return r;
  } else if constexpr (std::is_integral_v<From> && sizeof(To) > sizeof(From)) {
    return load_pack<To, From, N>(&p);
  } else if constexpr (!std::is_integral_v<To> || kLanes == 1) {
    return each_element<To>(p, p, [](From value, From) { return value; });
  } else if constexpr (sizeof(To) == sizeof(From)) {
    return view<To>(p);
  } else {
    using Half = Signed<sizeof(From) / 2>;
    return convert<To>(lower_halves<Half>(p, std::make_index_sequence<kLanesOf<Half>>()));
  }
}

// From s16 or s32. With more than one lane, N is a whole vector of bytes.
template <class To, class From, Index N>
inline Pack<To, N> saturate(const Pack<From, N>& p) {
  Pack<To, N> r;
  if constexpr (kLanes == 1) {
    r.of[0] = static_cast<To>(clamp<s32>(p.of[0], kLowest<To>, kHighest<To>));
  } else if constexpr (sizeof(From) == 4) {
    store_saturated<To>(r.of, p.of[0], p.of[1], p.of[2], p.of[3]);
  } else {
    store_saturated_bytes<To>(r.of, p.of[0], p.of[1]);
  }
  return r;
}

template <class To, Index N>
inline Pack<To, N> round_to(const Pack<f32, N>& p) {
  Pack<s32, N> r;
  TRANSOM_EACH_VECTOR(r) r.of[i] = round_for_narrowing(p.of[i]);
  return saturate<To>(r);
}

template <class To, class From, Index N>
inline Pack<To, N> truncate(const Pack<From, N>& p) {
  if constexpr (std::is_same_v<To, s32> && std::is_same_v<From, f32>) {
    Pack<s32, N> r;
    TRANSOM_EACH_VECTOR(r) r.of[i] = truncate_to_int(p.of[i]);
    return r;
  } else {
    return each_element<To>(p, p, [](From value, From) -> To {
      if (value != value) return 0;
      // If the highest value has to be rounded, it becomes the first that does not fit.
      if (value >= static_cast<From>(kHighest<To>)) return kHighest<To>;
      return value <= static_cast<From>(kLowest<To>) ? kLowest<To> : static_cast<To>(value);
    });
  }
}

// ---- Lane by lane ----

// The cast undoes the promotion of a scalar lane to int.
#define TRANSOM_LANEWISE(name, Result, expression)                                      \
  template <class T, Index N, class... More>                                            \
  inline Pack<Result, N> name(const Pack<T, N>& p, const More&... more) {               \
    const auto lanes = [](Vec<T> a, [[maybe_unused]] Vec<T> b = Vec<T>(),               \
                          [[maybe_unused]] Vec<T> c = Vec<T>()) { return expression; }; \
    Pack<Result, N> r;                                                                  \
    TRANSOM_EACH_VECTOR(r) r.of[i] = Vec<Result>(lanes(p.of[i], more.of[i]...));        \
    return r;                                                                           \
  }

// A scalar comparison gives 1 where a vector's gives -1.
template <class Truth>
TRANSOM_INLINE auto mask(Truth truth) {
  if constexpr (kLanes == 1) {
    return -int{truth};
  } else {
    return truth;
  }
}

template <bool Largest, class T>
TRANSOM_INLINE Vec<T> extreme(Vec<T> a, Vec<T> b) {
  if constexpr (std::is_same_v<T, f64>) {
    const auto x = bit_cast<Vec<s64>>(a), y = bit_cast<Vec<s64>>(b);
    const Vec<T> unequal = (Largest ? a > b : a < b) ? a : a != a ? a : b;
    return a == b ? bit_cast<Vec<T>>(Largest ? x & y : x | y) : unequal;
  } else {
    return Largest ? max(a, b) : min(a, b);
  }
}

TRANSOM_LANEWISE(add, T, a + b)
TRANSOM_LANEWISE(subtract, T, a - b)
TRANSOM_LANEWISE(multiply, T, a* b)
TRANSOM_LANEWISE(divide, T, a / b)
TRANSOM_LANEWISE(negate, T, -a)
TRANSOM_LANEWISE(bit_and, T, a& b)
TRANSOM_LANEWISE(bit_or, T, a | b)
TRANSOM_LANEWISE(bit_xor, T, a ^ b)
TRANSOM_LANEWISE(shift_left, T, a << b)
TRANSOM_LANEWISE(shift_right, T, a >> b)
TRANSOM_LANEWISE(less, Signed<sizeof(T)>, mask(a < b))
TRANSOM_LANEWISE(less_equal, Signed<sizeof(T)>, mask(a <= b))
TRANSOM_LANEWISE(equal, Signed<sizeof(T)>, mask(a == b))
TRANSOM_LANEWISE(minimum, T, (extreme<false, T>(a, b)))
TRANSOM_LANEWISE(maximum, T, (extreme<true, T>(a, b)))
TRANSOM_LANEWISE(add_saturating, T, add_sat(a, b))
TRANSOM_LANEWISE(subtract_saturating, T, subtract_sat(a, b))
TRANSOM_LANEWISE(fma, T, fma(a, b, c))
TRANSOM_LANEWISE(floor, T, floor(a))
TRANSOM_LANEWISE(sqrt, T, sqrt(a))
TRANSOM_LANEWISE(rint, T, rint(a))

template <class Mask, class T, Index N>
inline Pack<T, N> select(const Pack<Mask, N>& m, const Pack<T, N>& a, const Pack<T, N>& b) {
  Pack<T, N> r;
  TRANSOM_EACH_VECTOR(r) r.of[i] = m.of[i] ? a.of[i] : b.of[i];
  return r;
}

template <class Mask, Index N>
inline bool any(Pack<Mask, N> m) {
  TRANSOM_EACH_VECTOR(m) m.of[0] |= m.of[i];
  return any(m.of[0]);
}

template <Index N>
inline Pack<u8, N> look_up(const Byte* table, Pack<u8, N> p) {
  TRANSOM_EACH_VECTOR(p) p.of[i] = look_up_256(table, p.of[i]);
  return p;
}

template <Index N>
inline Pack<u16, N> look_up(const Byte* table, Pack<u16, N> p) {
  // Put together in memory, a vector would have to wait for all of its small stores.
  const auto of_vector = [table]<size_t... Lane>(Vec<u16> at, std::index_sequence<Lane...>) {
    return Vec<u16>{read<u16>(table + 2 * read<u16>(reinterpret_cast<Byte*>(&at) + 2 * Lane))...};
  };
  TRANSOM_EACH_VECTOR(p) p.of[i] = of_vector(p.of[i], std::make_index_sequence<kLanesOf<u16>>());
  return p;
}

template <Index N>
inline Pack<f64, N> sqrt(const Pack<f64, N>& p) {
  return each_element<f64>(p, p, [](f64 value, f64) { return __builtin_sqrt(value); });
}

template <Index N>
inline Pack<s64, N> mul_hi(const Pack<s64, N>& a, const Pack<s64, N>& b) {
  return each_element<s64>(a, b, [](s64 x, s64 y) { return __int128{x} * y >> 64; });
}

template <Index N>
inline Pack<s32, N> rescale(Pack<s32, N> p, const Pack<s32, N>& bias,
                            const Pack<s32, N>& multipliers, const Pack<s32, N>& shifts) {
  // Nearly always, no biased sum overflows and every shift is of 0 to 31 places to the right.
  const Pack<s32, N> totals = add(p, bias), zeros{};
  const auto overflows = bit_and(bit_xor(totals, p), bit_xor(totals, bias));
  const auto is_far = bit_or(shifts, subtract(fill<s32, N>(31), shifts));
  if (any(less(bit_or(overflows, is_far), zeros))) {
    TRANSOM_EACH_VECTOR(p) p.of[i] = rescale(p.of[i], bias.of[i], multipliers.of[i], shifts.of[i]);
  } else {
    TRANSOM_EACH_VECTOR(p)
    p.of[i] = shift_right_round(multiply_q31(totals.of[i], multipliers.of[i]), shifts.of[i]);
  }
  return p;
}

}  // namespace transom::TRANSOM_ISA
