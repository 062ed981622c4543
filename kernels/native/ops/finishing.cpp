// From a reduction's totals to its results, where no cast or rescaling does it.

#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

// The total over `integers[0]`; an integer quotient goes toward zero.
template <class Out, class Total>
struct Mean : Step<kLanes, Out, Total> {
  s64 count;

  explicit Mean(const MapConstants& c) : count(c.integers[0]) {}

  void operator()(Byte* out, const Byte* totals) const {
    if constexpr (kIsFloat<Total>) {
      store_float<Out>(out, load<f32>(totals) / static_cast<f32>(count));
    } else {
      // Doubles divide in vectors, and cannot round a 32-bit quotient across a whole number.
      using Wide = std::conditional_t<sizeof(Total) == 4, double, s64>;
      store_each<Out, kLanes>(out, [&](Index at) {
        return static_cast<Out>(static_cast<Total>(element<Total>(totals, at) / Wide(count)));
      });
    }
  }
};

// sat(total + integers[0]).
template <class Out, class Total>
struct Offset : Step<kLanes, Out, Total> {
  s64 offset;

  explicit Offset(const MapConstants& c) : offset(c.integers[0]) {}

  void operator()(Byte* out, const Byte* totals) const {
    store_each<Out, kLanes>(
        out, [&](Index at) { return saturate_to<Out>(element<Total>(totals, at) + offset); });
  }
};

// wrap(total * integers[0]).
struct Scale : Step<kLanes, s32, s32> {
  S32 factor;

  explicit Scale(const MapConstants& c) : factor(splat<s32>(c.integers[0])) {}

  void operator()(Byte* out, const Byte* totals) const { store(out, load<s32>(totals) * factor); }
};

// Adding the float just below a half cannot carry what lies under a tie up to it.
S32 round_half_away(F32 a) {
  const U32 sign = bit_cast<U32>(a) & 0x80000000;
  return truncate_to_int(a + bit_cast<F32>(sign | bit_cast<u32>(0x1.fffffep-2f)));
}

// sat(rha(product / floats[0]) + integers[0]), where NaN counts as 0.
template <class Out>
struct QuantizeProduct : Step<kLanes, Out, f32> {
  F32 scale;
  S32 zero_point;

  explicit QuantizeProduct(const MapConstants& c)
      : scale(splat(c.floats[0])), zero_point(splat<s32>(c.integers[0])) {}

  void operator()(Byte* out, const Byte* totals) const {
    store_saturated<Out>(out, add_sat(round_half_away(load<f32>(totals) / scale), zero_point));
  }
};

}  // namespace

#define NARROW_MEANS(Total)                                                                  \
  row<Mean<u8, Total>>("mean"), row<Mean<s8, Total>>("mean"), row<Mean<u16, Total>>("mean"), \
      row<Mean<s16, Total>>("mean")

constinit const RowKernel kFinishingRows[] = {
    row<Mean<f32, f32>>("mean"),
    row<Mean<f16, f32>>("mean"),
    row<Mean<s32, s64>>("mean"),
    NARROW_MEANS(s32),
    NARROW_MEANS(s64),
    row<Offset<u8, s32>>("offset"),
    row<Offset<s8, s32>>("offset"),
    row<Offset<u8, s64>>("offset"),
    row<Offset<s8, s64>>("offset"),
    row<Scale>("scale"),
    row<QuantizeProduct<u8>>("quantize_product"),
    row<QuantizeProduct<s8>>("quantize_product"),
    {},
};

}  // namespace transom::TRANSOM_ISA
