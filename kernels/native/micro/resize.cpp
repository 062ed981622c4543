// Resizing: picking a row's pixels, and blending four such rows.

#include "micro/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

// One move of `Bytes` for each pixel, of which the next overwrites the excess.
template <Index Bytes>
void pick_small(Byte* to, const Byte* row, const Index* offsets, Index count, Index pixel_bytes) {
  if constexpr (Bytes > 1) {
    if (pixel_bytes <= Bytes / 2)
      return pick_small<Bytes / 2>(to, row, offsets, count, pixel_bytes);
  }
#pragma GCC unroll 4
  for (Index at = 0; at < count; ++at)
    __builtin_memcpy(to + at * pixel_bytes, row + offsets[at], Bytes);
}

void pick(Byte* to, const Byte* row, Index row_bytes, const Index* offsets, Index count,
          Index pixel_bytes) {
  Index quick = pixel_bytes <= kLeastRowElements ? count : 0;
  while (quick > 0 && offsets[quick - 1] + 2 * pixel_bytes > row_bytes) --quick;
  pick_small<kLeastRowElements>(to, row, offsets, quick, pixel_bytes);
  for (Index at = quick; at < count; ++at) {
    __builtin_memcpy(to + at * pixel_bytes, row + offsets[at], pixel_bytes);
  }
}

template <class T>
[[gnu::flatten]] void blend(const BilinearRow& given) {
  const BilinearRow row = given;
  const F32 lower = splat(row.lower_weight), upper = 1 - lower;
  const auto value = [&](Index at) {
    const auto from = [at](const Byte* pixels) { return load_as_float<T>(pixels + at * kSize<T>); };
    const F32 right = load<f32>(row.right_weights + at), left = 1 - right;
    return from(row.upper_left) * (upper * left) + from(row.upper_right) * (upper * right) +
           from(row.lower_left) * (lower * left) + from(row.lower_right) * (lower * right);
  };
  if constexpr (kIsFloat<T>) {
    for_each_step<kLanes>(row.count, [&](Index at) { store(row.out + at * kSize<T>, value(at)); });
  } else {
    for_each_step<kNarrowingStep>(row.count, [&](Index at) {
      store_narrowed<T>(row.out + at, [&](Index lane) {
        // Setting the last bit moves a tie away from zero, and nothing else across one.
        return round_small(bit_cast<F32>(bit_cast<U32>(value(at + lane)) | 1));
      });
    });
  }
}

}  // namespace

constinit const ResizeKernels kResizeKernels = {pick, blend<u8>, blend<s8>, blend<f32>};

}  // namespace transom::TRANSOM_ISA
