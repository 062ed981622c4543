// A view of a caller's tensor.
#pragma once

#include <stdexcept>

#include "core/types.h"

namespace transom {

// A caller's 8 axes, and those that batching and chunking add.
constexpr int kMaxRank = 12;

// Strides are in bytes, and may be negative, zero or no multiple of the item size.
struct Array {
  Byte* data;
  Index itemsize;
  int rank;
  Index shape[kMaxRank];
  Index strides[kMaxRank];

  Index size() const {
    Index count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }

  Index bytes() const { return size() * itemsize; }
};

// The data has no result, as when a sum leaves its type's range. Python finds the words for it.
struct ValueFault : std::exception {};

// Guards a pointer against operands that do not fit together. Python sees a ValueError.
inline void require(bool condition, const char* complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

}  // namespace transom
