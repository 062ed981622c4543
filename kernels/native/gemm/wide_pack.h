// As much of lanes/pack.h as the generated wide_maths.h needs, for one of the widest vectors.
#pragma once

#include "gemm/widest.h"

namespace transom::TRANSOM_ISA::wide {

template <class T, Index N>
using Pack = std::conditional_t<kIsFloat<T>, gemm::WideFloats, gemm::WideIntegers>;

template <class T, Index N>
TRANSOM_INLINE Pack<T, N> fill(auto value) {
  return static_cast<T>(value) - Pack<T, N>{};
}

template <class To>
TRANSOM_INLINE Pack<To, 0> view(auto a) {
  return bit_cast<Pack<To, 0>>(a);
}

TRANSOM_INLINE auto add(auto a, auto b) { return a + b; }
TRANSOM_INLINE auto subtract(auto a, auto b) { return a - b; }
TRANSOM_INLINE auto multiply(auto a, auto b) { return a * b; }
TRANSOM_INLINE auto divide(auto a, auto b) { return a / b; }
TRANSOM_INLINE auto bit_or(auto a, auto b) { return a | b; }
TRANSOM_INLINE auto shift_left(auto a, auto b) { return a << b; }
TRANSOM_INLINE auto less(auto a, auto b) { return a < b; }
TRANSOM_INLINE auto select(auto mask, auto a, auto b) { return mask ? a : b; }
TRANSOM_INLINE auto fma(auto a, auto b, auto c) { return gemm::multiply_add(a, b, c); }

}  // namespace transom::TRANSOM_ISA::wide
