// Rows of bits, in which find_points looks for its pixels and canny follows its edges.

#include "core/exports.h"
#include "lanes/bit_masks.h"
#include "ops/bit_row_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

template <class T>
s32 key(const Byte* element) {
  if constexpr (kIsFloat<T>) {
    const s32 bits = read<s32>(element);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
  } else {
    return read<T>(element);
  }
}

template <class T>
T value_of(s64 key) {
  if constexpr (kIsFloat<T>) {
    return bit_cast<f32>(static_cast<u32>(key < 0 ? -key | 1u << 31 : key));
  } else {
    return static_cast<T>(key);
  }
}

template <class T>
[[gnu::flatten]] void mark(const Byte* row, Index count, s64 least, u64* bits) {
  const auto bound = fill<T, kWordBits>(value_of<T>(least));
  const u64 possible = least > kHighest<std::conditional_t<kIsFloat<T>, s32, T>> ? 0 : ~u64{0};
  for (; count > 0; count -= kWordBits, row += kWordBits * kSize<T>) {
    Byte last[kWordBits * kSize<T>];
    const Byte* elements = row;
    u64 present = possible;
    if (count < kWordBits) {
      __builtin_memset(last, 0, sizeof last);
      __builtin_memcpy(last, row, count * kSize<T>);
      elements = last, present &= (u64{1} << count) - 1;
    }
    *bits++ =
        to_bits(convert<u8>(less_equal(bound, load_pack<T, T, kWordBits>(elements)))) & present;
  }
}

void spread(u64* lit, const u64* candidates, const u64* other, Index words, u64* fresh) {
  for (Index at = 0; at < words; at += kLanesOf<u64>) {
    const auto either = [&](Index word) { return load<u64>(lit + word) | load<u64>(other + word); };
    const Vec<u64> near = either(at);
    const Vec<u64> seeds =
        near | near << 1 | near >> 1 | either(at - 1) >> 63 | either(at + 1) << 63;
    store(fresh + at, runs_with(load<u64>(candidates + at), seeds) & ~load<u64>(lit + at));
  }
  // Only now, since a load that overlaps a recent store has to wait for it.
  for (Index at = 0; at < words; at += kLanesOf<u64>)
    store(lit + at, load<u64>(lit + at) | load<u64>(fresh + at));
}

void expand(const u64* bits, Index count, Byte* row) {
  const auto masks = [bits](u64 at) { return to_mask(bits[at / kWordBits] >> at % kWordBits); };
  Index at = 0;
  for (; at + kLanesOf<u8> <= count; at += kLanesOf<u8>) store(row + at, masks(at));
  if (at == count) return;
  const U8 last = masks(at);
  __builtin_memcpy(row + at, &last, min(count - at, kLanesOf<u8>));
}

template <class T>
constexpr MarkLoops kMarks{mark<T>, key<T>};
constexpr SpreadLoops kSpreads{spread, expand};

}  // namespace

TRANSOM_EXPORTS(exported<u8>("mark", kMarks<u8>), exported<s16>("mark", kMarks<s16>),
                exported<u16>("mark", kMarks<u16>), exported<s32>("mark", kMarks<s32>),
                exported<f32>("mark", kMarks<f32>), exported("spread", kSpreads));

}  // namespace transom::TRANSOM_ISA
