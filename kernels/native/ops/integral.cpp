// A row of the integral image.

#include "core/exports.h"
#include "lanes/fetch.h"
#include "ops/integral_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kStep = 2 * kLanes;

// Calls `put(offset, sums)` for the vectors of a whole number of steps, and returns the new carry.
template <class Sum, class Put>
TRANSOM_INLINE Sum scan(const Byte* x, const Byte* above, Index count, Sum carry, const Put& put) {
  Vec<Sum> carries = splat(carry);
  const auto finish = [&](Index at, S32 sums, S32 total) {
    const auto part = [](const S32& narrow, Index lane) {
      if constexpr (std::is_same_v<Sum, s32>) {
        return narrow;
      } else {
        return load_widened_64<s32>(reinterpret_cast<const s32*>(&narrow) + lane);
      }
    };
    unroll<kLanes / kLanesOf<Sum>>([&](int number) {
      const Index lane = number * kLanesOf<Sum>, offset = (at + lane) * kSize<Sum>;
      put(offset, part(sums, lane) + carries + load<Sum>(above + offset));
    });
    carries += part(total, 0);
  };
  for (Index at = 0; at < count; at += kStep) {
    // A vector's sums fit 16 bits, so two vectors share the lanes and one scan.
    const S32 sums =
        running_sums(load_widened<u8>(x + at) | load_widened<u8>(x + at + kLanes) << 16);
    const S32 totals = splat_last(sums);
    finish(at, sums & 0xFFFF, totals & 0xFFFF);
    finish(at + kLanes, sums >> 16, totals >> 16);
  }
  return read<Sum>(&carries);
}

template <class Sum>
[[gnu::flatten]] s64 integral_row(const Byte* x, const Byte* above, Byte* out, Index count,
                                  s64 earlier) {
  const Index body = count / kStep * kStep;
  Sum carry = scan(x, above, body, static_cast<Sum>(earlier), [out](Index offset, Vec<Sum> sums) {
    fetch_ahead<sizeof sums>(out + offset);
    store(out + offset, sums);
  });
  for (Index at = body; at < count; ++at) {
    carry += x[at];
    store(out + at * kSize<Sum>, carry + read<Sum>(above + at * kSize<Sum>));
  }
  return carry;
}

template <class Sum>
[[gnu::flatten]] void stream_integral_row(const Byte* x, Byte* above, Byte* out, Index count) {
  constexpr Index kBytes = kSize<Sum>, kWhole = max(kCacheLineBytes / kBytes, kStep);
  Sum carry = 0;
  const auto advance = [&](Index done) {
    x += done, above += done * kBytes, out += done * kBytes, count -= done;
  };
  const auto part_of_line = [&](Index length) {
    carry = static_cast<Sum>(integral_row<Sum>(x, above, above, length, carry));
    __builtin_memcpy(out, above, length * kBytes);
    advance(length);
  };
  part_of_line(
      min<Index>(-reinterpret_cast<std::uintptr_t>(out) % kCacheLineBytes / kBytes, count));
  const Index body = count / kWhole * kWhole;
  carry = scan(x, above, body, carry, [above, out](Index offset, Vec<Sum> sums) {
    store(above + offset, sums);
    stream(out + offset, sums);
  });
  advance(body);
  part_of_line(count);
}

template <class Sum>
constexpr IntegralLoops kLoops{integral_row<Sum>, stream_integral_row<Sum>};

}  // namespace

TRANSOM_EXPORTS(exported<s32>("integral", kLoops<s32>), exported<s64>("integral", kLoops<s64>));

}  // namespace transom::TRANSOM_ISA
