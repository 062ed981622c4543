// Reading a caller's element, which may lie at any address. The ISAs' loops have `read`.
#pragma once

#include <cstring>

#include "core/types.h"

namespace transom {

template <class T>
T value_at(const Byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

}  // namespace transom
