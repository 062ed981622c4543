// A patch is taken in strips that are a vector wide, so that a row's pixels also serve the next.

#include "core/exports.h"
#include "lanes/narrow_products.h"
#include "ops/flow_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kWidth = kLanesOf<s16>;
constexpr int kImageBits = 9, kGradientBits = 14;
// A product is at most 8,160 * 4,080, so a lane holds those of this many rows.
constexpr Index kRowsPerSum = 32;

// An exact sum of vectors, in two halves.
class Total {
 public:
  void add(S32 sums) { low_ += sums & 0xFFFF, high_ += sums >> 16; }
  s64 value() const {
    const auto plus = [](S32 a, S32 b) { return a + b; };
    return (s64{fold_lanes<s32>(high_, plus)} << 16) + fold_lanes<s32>(low_, plus);
  }

 private:
  S32 low_{}, high_{};
};

// The values at some pixels, and at those to their right.
struct Taps {
  S16 left, right;
};

TRANSOM_INLINE Taps taps_at(const Byte* pixels) {
  return {load_u8_as_s16(pixels), load_u8_as_s16(pixels + 1)};
}

template <int Bits>
TRANSOM_INLINE S16 blend(Taps above, Taps below, FourWeights weights) {
  return blend_four<Bits>(above.left, above.right, below.left, below.right, weights);
}

// All ones in the lanes whose column, counted from `first`, lies in [begin, end).
TRANSOM_INLINE S16 columns_within(Index first, Index begin, Index end) {
  const S16 columns = lane_numbers<s16>() + static_cast<s16>(first);
  const auto within = (columns >= static_cast<s16>(begin)) & (columns < static_cast<s16>(end));
  return within ? splat<s16>(-1) : S16{};
}

// Calls `body(row, sums)` for each row of a strip, and adds up what that adds to the sums.
template <int Count, class Body>
TRANSOM_INLINE void sum_rows(Index rows, Total (&totals)[Count], const Body& body) {
  for (Index first = 0; first < rows; first += kRowsPerSum) {
    S32 sums[Count] = {};
    for (Index row = first; row < min(first + kRowsPerSum, rows); ++row) body(row, sums);
    unroll<Count>([&](int i) { totals[i].add(sums[i]); });
  }
}

// Scharr's gradients for the rows of a strip.
TRANSOM_INLINE void differentiate(const Byte* pixels, Index pitch, Index rows, S16* gx, S16* gy) {
  S16 rises[2] = {}, sums[2] = {};
  for (Index row = -1; row <= rows; ++row) {
    const Byte* const centre = pixels + row * pitch;
    const S16 left = load_u8_as_s16(centre - 1), right = load_u8_as_s16(centre + 1);
    const S16 rise = right - left, sum = 3 * (left + right) + 10 * load_u8_as_s16(centre);
    if (row > 0) {
      gx[row - 1] = 3 * (rises[0] + rise) + 10 * rises[1];
      gy[row - 1] = sum - sums[0];
    }
    rises[0] = rises[1], rises[1] = rise, sums[0] = sums[1], sums[1] = sum;
  }
}

[[gnu::flatten]] void sample(const Patch& patch, Present present, Template& wanted,
                             s64 (&results)[3]) {
  const auto weights = read<FourWeights>(patch.weights);
  const Index pitch = patch.pitch, size = patch.size;
  s16* samples = wanted.samples;
  Total totals[3];
  for (Index column = 0; column < size; column += kWidth) {
    const Byte* const pixels = patch.pixels + column;
    S16 gradients[2][2][kLargestPatch + 1];  // by tap, direction and row
    for (int tap = 0; tap < 2; ++tap) {
      differentiate(pixels + tap, pitch, size + 1, gradients[tap][0], gradients[tap][1]);
      // Lanes past the patch get no gradient, and so add to no sum.
      const S16 kept = columns_within(column + tap, present.left, min(present.right, size + tap));
      if (!any(kept == 0) && present.top == 0 && present.bottom > size) continue;
      for (Index row = 0; row <= size; ++row) {
        const S16 mask = row >= present.top && row < present.bottom ? kept : S16{};
        gradients[tap][0][row] &= mask, gradients[tap][1][row] &= mask;
      }
    }
    Taps above = taps_at(pixels);
    sum_rows(size, totals, [&](Index row, S32(&sums)[3]) {
      const auto gradient = [&](int direction) {
        const S16 *left = gradients[0][direction] + row, *right = gradients[1][direction] + row;
        return blend<kGradientBits>({left[0], right[0]}, {left[1], right[1]}, weights);
      };
      const Taps below = taps_at(pixels + (row + 1) * pitch);
      const S16 x = gradient(0), y = gradient(1);
      store(samples, blend<kImageBits>(above, below, weights));
      store(samples + kWidth, x);
      store(samples + 2 * kWidth, y);
      sums[0] = add_products(sums[0], x, x);
      sums[1] = add_products(sums[1], x, y);
      sums[2] = add_products(sums[2], y, y);
      above = below, samples += 3 * kWidth;
    });
  }
  unroll<3>([&](int i) { results[i] = totals[i].value(); });
}

[[gnu::flatten]] void compare(const Patch& patch, const Template& wanted, s64 (&results)[2]) {
  const auto weights = read<FourWeights>(patch.weights);
  const s16* samples = wanted.samples;
  Total totals[2];
  for (Index column = 0; column < patch.size; column += kWidth) {
    const Byte* const pixels = patch.pixels + column;
    Taps above = taps_at(pixels);
    sum_rows(patch.size, totals, [&](Index row, S32(&sums)[2]) {
      const Taps below = taps_at(pixels + (row + 1) * patch.pitch);
      const S16 error = blend<kImageBits>(above, below, weights) - load<s16>(samples);
      sums[0] = add_products(sums[0], error, load<s16>(samples + kWidth));
      sums[1] = add_products(sums[1], error, load<s16>(samples + 2 * kWidth));
      above = below, samples += 3 * kWidth;
    });
  }
  unroll<2>([&](int i) { results[i] = totals[i].value(); });
}

constexpr FlowLoops kLoops{sample, compare};

}  // namespace

TRANSOM_EXPORTS(exported("flow", kLoops));

}  // namespace transom::TRANSOM_ISA
