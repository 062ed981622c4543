// Reading, writing and reinterpreting values at any alignment.
#pragma once

#include "core/types.h"

namespace transom::TRANSOM_ISA {

template <class V>
TRANSOM_INLINE V read(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
TRANSOM_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

template <class To, class From>
TRANSOM_INLINE To bit_cast(From value) {
  return __builtin_bit_cast(To, value);
}

}  // namespace transom::TRANSOM_ISA
