// A row of the integral image.

#include "core/exports.h"
#include "lanes/lanes.h"
#include "ops/table.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kBytes = kSize<u32>;
constexpr Index kStep = 2 * kLanes;

// Calls `put(at, sums)` for the vectors of a whole number of steps, and returns the new carry.
template <class Put>
TRANSOM_INLINE u32 scan(const Byte* x, const Byte* above, Index count, u32 carry, const Put& put) {
  S32 carries = splat<s32>(carry);
  const auto finish = [&](Index at, S32 sums, S32 total) {
    put(at * kBytes, sums + carries + load<s32>(above + at * kBytes));
    carries += total;
  };
  for (Index at = 0; at < count; at += kStep) {
    // A vector's sums fit 16 bits, so two vectors share the lanes and one scan.
    const S32 sums =
        running_sums(load_widened<u8>(x + at) | load_widened<u8>(x + at + kLanes) << 16);
    const S32 totals = splat_last(sums);
    finish(at, sums & 0xFFFF, totals & 0xFFFF);
    finish(at + kLanes, sums >> 16, totals >> 16);
  }
  return read<u32>(&carries);
}

u32 integral_row(const Byte* x, const Byte* above, Byte* out, Index count, u32 carry) {
  const Index body = count / kStep * kStep;
  carry = scan(x, above, body, carry, [out](Index offset, S32 sums) { store(out + offset, sums); });
  for (Index at = body; at < count; ++at) {
    carry += x[at];
    store(out + at * kBytes, carry + read<u32>(above + at * kBytes));
  }
  return carry;
}

void stream_integral_row(const Byte* x, Byte* above, Byte* out, Index count) {
  constexpr Index kLine = kCacheLineBytes / kBytes;
  u32 carry = 0;
  const auto advance = [&](Index done) {
    x += done, above += done * kBytes, out += done * kBytes, count -= done;
  };
  const auto part_of_line = [&](Index length) {
    carry = integral_row(x, above, above, length, carry);
    __builtin_memcpy(out, above, length * kBytes);
    advance(length);
  };
  part_of_line(
      min<Index>(-reinterpret_cast<std::uintptr_t>(out) % kCacheLineBytes / kBytes, count));
  const Index body = count / kLine * kLine;
  carry = scan(x, above, body, carry, [above, out](Index offset, S32 sums) {
    store(above + offset, sums);
    stream(out + offset, sums);
  });
  advance(body);
  part_of_line(count);
}

constexpr IntegralLoops kLoops{integral_row, stream_integral_row};

}  // namespace

TRANSOM_EXPORTS(exported("integral", kLoops));

}  // namespace transom::TRANSOM_ISA
