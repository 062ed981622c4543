// Sliding a 3x3 depthwise filter along a line, for ISAs that multiply bytes.
//
// The three inputs under a column of the filter are interleaved once, so that one instruction
// multiplies them, and stay in registers while the filter slides over them.
#pragma once

#include "gemm/product.h"
#include "lanes/lanes.h"

namespace transom::TRANSOM_ISA::gemm {

inline bool can_slide(const Product& product) {
  const Taps& across = product.horizontal;
  return product.vertical.count == 3 && across.count == 3 && across.dilation == 1 &&
         across.stride <= 2 && product.x.channels.stride == 1 && product.out.channels.stride == 1;
}

// Calls `put(sums)` for each output, of which there is at least one. `next_column()` gives the
// inputs from left to right.
template <int Stride, class Sum, class Column, class Next, class Put>
TRANSOM_INLINE void slide_filter(Index outputs, const Sum (&start)[4], const Column* weights,
                                 const Next& next_column, const Put& put) {
  // Of the next output, with its first column, and of the one after it.
  Sum sums[4], following[4];
  unroll<4>([&](int at) { sums[at] = start[at]; });
  Column column = next_column();
  column.add_to(sums, weights[0]);
  if (Stride == 1) column = next_column();
  do {
    if (Stride == 2) column = next_column();
    column.add_to(sums, weights[1]);
    const auto begin_following = [&] {
      unroll<4>([&](int at) { following[at] = start[at]; });
      column.add_to(following, weights[0]);
    };
    if (Stride == 1) begin_following();
    column = next_column();
    column.add_to(sums, weights[2]);
    put(sums);
    if (Stride == 2) begin_following();
    unroll<4>([&](int at) { sums[at] = following[at]; });
  } while (--outputs > 0);
}

}  // namespace transom::TRANSOM_ISA::gemm
