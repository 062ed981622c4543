// Fetching memory ahead of its use. The addresses may be anywhere, since none is dereferenced.
#pragma once

#include "gemm/product.h"

namespace transom::TRANSOM_ISA::gemm {

// Asks for lines to be brought to the second-level cache.
template <int Lines>
TRANSOM_INLINE void prefetch(const Byte* from) {
  __builtin_prefetch(from, 0, 2);
  asm volatile("");  // GCC drops a call that does nothing but prefetch
  if constexpr (Lines > 1) prefetch<Lines - 1>(from + kCacheLineBytes);
}

// Fetches rows of bytes in `turns` equal shares, so that other work can go on in between.
class GradualFetch {
 public:
  GradualFetch() = default;
  GradualFetch(const Byte* first, Axis rows, Index row_bytes, Index turns)
      : row_(first),
        rows_(rows),
        row_bytes_(row_bytes),
        share_(divide_up(rows.size * divide_up(row_bytes, kCacheLineBytes), turns)) {}

  TRANSOM_INLINE void take_turn() {
    for (Index line = 0; line < share_ && rows_.size > 0; ++line) {
      prefetch<1>(row_ + offset_);
      offset_ += kCacheLineBytes;
      if (offset_ < row_bytes_) continue;
      offset_ = 0;
      row_ += rows_.stride;
      --rows_.size;
    }
  }

 private:
  const Byte* row_ = nullptr;
  Axis rows_ = {};
  Index row_bytes_ = 0, offset_ = 0, share_ = 0;
};

}  // namespace transom::TRANSOM_ISA::gemm
