// As much of lanes/pack.h as the generated wide_maths.h needs, on the widest vectors.
#pragma once

#include "gemm/widest.h"

namespace transom::TRANSOM_ISA::wide {

// N vectors, which go through a formula side by side.
template <class Vector, Index N>
struct Vectors {
  Vector of[N];
};

template <class T, Index N>
using Pack = Vectors<std::conditional_t<kIsFloat<T>, gemm::WideFloats, gemm::WideIntegers>, N>;

template <class Operation, Index N, class... Vector>
TRANSOM_INLINE auto each(const Operation& operation, const Vectors<Vector, N>&... operands) {
  Vectors<decltype(operation(operands.of[0]...)), N> results;
  unroll<N>([&](int at) { results.of[at] = operation(operands.of[at]...); });
  return results;
}

template <class T, Index N>
TRANSOM_INLINE Pack<T, N> fill(auto value) {
  Pack<T, N> results;
  unroll<N>([&](int at) { results.of[at] = static_cast<T>(value) - Pack<T, 1>{}.of[0]; });
  return results;
}

template <class To, class From, Index N>
TRANSOM_INLINE Pack<To, N> view(const Vectors<From, N>& a) {
  return bit_cast<Pack<To, N>>(a);
}

#define TRANSOM_WIDE(name, expression, ...)                           \
  TRANSOM_INLINE auto name(const auto&... operands) {                 \
    return each([](__VA_ARGS__) { return expression; }, operands...); \
  }

TRANSOM_WIDE(add, a + b, auto a, auto b)
TRANSOM_WIDE(subtract, a - b, auto a, auto b)
TRANSOM_WIDE(multiply, a* b, auto a, auto b)
TRANSOM_WIDE(divide, a / b, auto a, auto b)
TRANSOM_WIDE(bit_or, a | b, auto a, auto b)
TRANSOM_WIDE(shift_left, a << b, auto a, auto b)
TRANSOM_WIDE(less, a < b, auto a, auto b)
TRANSOM_WIDE(select, mask ? a : b, auto mask, auto a, auto b)
TRANSOM_WIDE(fma, gemm::multiply_add(a, b, c), auto a, auto b, auto c)

}  // namespace transom::TRANSOM_ISA::wide
