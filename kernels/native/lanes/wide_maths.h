// generated/maths.h, whose `exp_of_negative` then also takes a pack of the ISA's widest vectors.
#pragma once

#include "lanes/pack.h"

namespace transom::TRANSOM_ISA {

#if defined(__AVX512F__)

// Fewer elements than any pack of 256-bit lanes has, so it can stand for one vector of 512 bits.
constexpr Index kWidePack = 0;

template <class T>
struct Pack<T, kWidePack> {
  typedef T Vector __attribute__((vector_size(64)));
  static constexpr int kVectors = 1;
  Vector of[1];
};

template <class T>
using WidePack = Pack<T, kWidePack>;

template <class T, Index N, class Number>
  requires(N == kWidePack)
inline Pack<T, N> fill(Number value) {
  return {static_cast<T>(value) - typename WidePack<T>::Vector{}};
}

template <class To, class From>
inline WidePack<To> view(const WidePack<From>& a) {
  return {bit_cast<typename WidePack<To>::Vector>(a.of[0])};
}

#define TRANSOM_WIDE(name, Result, T, op)                                    \
  inline WidePack<Result> name(const WidePack<T>& a, const WidePack<T>& b) { \
    return {a.of[0] op b.of[0]};                                             \
  }

TRANSOM_WIDE(add, f32, f32, +)
TRANSOM_WIDE(subtract, f32, f32, -)
TRANSOM_WIDE(multiply, f32, f32, *)
TRANSOM_WIDE(less, s32, f32, <)
TRANSOM_WIDE(shift_left, s32, s32, <<)

inline WidePack<f32> fma(const WidePack<f32>& a, const WidePack<f32>& b, const WidePack<f32>& c) {
  return {_mm512_fmadd_ps(a.of[0], b.of[0], c.of[0])};
}

#else

template <class T>
using WidePack = Pack<T, kLanes>;

#endif

}  // namespace transom::TRANSOM_ISA

// Last, so that its functions find the operations above.
#include "generated/maths.h"
