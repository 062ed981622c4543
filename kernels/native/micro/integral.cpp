// A row of the integral image.

#include "lanes/lanes.h"
#include "micro/exports.h"

namespace transom::TRANSOM_ISA {

u32 integral_row(const Byte* x, const Byte* above, Byte* out, Index count, u32 carry) {
  constexpr Index kBytes = kSize<u32>;
  S32 carries = splat<s32>(carry);
  const auto put = [&](Index at, S32 sums, S32 total) {
    store(out + at * kBytes, sums + carries + load<s32>(above + at * kBytes));
    carries += total;
  };
  Index at = 0;
  for (; at + 2 * kLanes <= count; at += 2 * kLanes) {
    // A vector's sums fit 16 bits, so two vectors share the lanes and one scan.
    const S32 sums =
        running_sums(load_widened<u8>(x + at) | load_widened<u8>(x + at + kLanes) << 16);
    const S32 totals = splat_last(sums);
    put(at, sums & 0xFFFF, totals & 0xFFFF);
    put(at + kLanes, sums >> 16, totals >> 16);
  }
  for (carry = read<u32>(&carries); at < count; ++at) {
    carry += x[at];
    store(out + at * kBytes, carry + read<u32>(above + at * kBytes));
  }
  return carry;
}

}  // namespace transom::TRANSOM_ISA
