// Conversions between the unquantized types.

#include "ops/rows.h"

namespace transom::TRANSOM_ISA {
namespace {

// Whether the policy makes a difference.
template <class Out, class In>
constexpr bool can_wrap() {
  if constexpr (kIsFloat<In> || kIsFloat<Out>) {
    return false;
  } else {
    return s64{kLowest<In>} < s64{kLowest<Out>} || s64{kHighest<In>} > s64{kHighest<Out>};
  }
}

// Whether the values survive in 32-bit signed lanes.
template <class Out, class In>
constexpr bool fits_lanes() {
  if (sizeof(In) == 8 || sizeof(Out) == 8) return false;
  return !(std::is_same_v<In, u32> && kIsFloat<Out>) && !(kIsFloat<In> && std::is_same_v<Out, u32>);
}

template <class Out, class In, bool Wraps>
struct CastLanes : Step<kNarrowingStep, Out, In> {
  static S32 whole(const Byte* from) {
    if constexpr (kIsFloat<In>) {
      return truncate_to_int(load_as_float<In>(from));
    } else {
      const S32 value = load_widened<In>(from);
      if constexpr (Wraps) {
        constexpr int kSpare = 32 - 8 * sizeof(Out);
        return std::is_signed_v<Out> ? value << kSpare >> kSpare : value & s32(kHighest<Out>);
      }
      if constexpr (!can_wrap<Out, In>()) return value;
      if constexpr (std::is_same_v<In, u32>) return value < 0 ? splat(INT32_MAX) : value;
      return std::is_same_v<Out, u32> ? max(value, S32{}) : value;
    }
  }

  void operator()(Byte* out, const Byte* x) const {
    if constexpr (sizeof(Out) < 4 && !kIsFloat<Out>) {
      store_narrowed<Out>(out, [&](Index at) { return whole(x + at * kSize<In>); });
    } else {
      for (Index at = 0; at < kNarrowingStep; at += kLanes) {
        if constexpr (kIsFloat<Out>) {
          store_float<Out>(out + at * kSize<Out>, load_as_float<In>(x + at * kSize<In>));
        } else {
          store(out + at * kSize<Out>, whole(x + at * kSize<In>));
        }
      }
    }
  }
};

// f16 passes through f32, which holds every integer that f16 does not round to infinity.
template <class Out, class In, bool Wraps>
struct CastElements : Step<kLanes, Out, In> {
  static constexpr int kCost = 2;

  template <class To, class From>
  static To convert(From value) {
    if constexpr (kIsFloat<To> || Wraps) {
      return static_cast<To>(value);
    } else if constexpr (kIsFloat<From>) {
      if (value != value) return 0;
      // The highest value rounds up to a power of two, which is the first that does not fit.
      if (value >= static_cast<f32>(kHighest<To>)) return kHighest<To>;
      return value <= static_cast<f32>(kLowest<To>) ? kLowest<To> : static_cast<To>(value);
    } else {
      return saturate_to<To>(value);
    }
  }

  void operator()(Byte* out, const Byte* x) const {
    if constexpr (std::is_same_v<In, f16>) {
      const F32 singles = load_half(x);
      CastElements<Out, f32, Wraps>()(out, reinterpret_cast<const Byte*>(&singles));
    } else if constexpr (std::is_same_v<Out, f16>) {
      Byte singles[sizeof(F32)];
      CastElements<f32, In, Wraps>()(singles, x);
      store_half(out, load<f32>(singles));
    } else {
      store_each<Out, kLanes>(out, [&](Index at) { return convert<Out>(element<In>(x, at)); });
    }
  }
};

template <class Out, class In, bool Wraps>
constexpr RowKernel cast(const char* name) {
  constexpr bool kWraps = Wraps && can_wrap<Out, In>();
  if constexpr (fits_lanes<Out, In>()) {
    return row<CastLanes<Out, In, kWraps>>(name);
  } else {
    return row<CastElements<Out, In, kWraps>>(name);
  }
}

}  // namespace

#define BOTH(Out, In) cast<Out, In, true>("cast"), cast<Out, In, false>("cast_saturating")
#define FROM(In)                                                                          \
  BOTH(u8, In), BOTH(s8, In), BOTH(u16, In), BOTH(s16, In), BOTH(u32, In), BOTH(s32, In), \
      BOTH(s64, In), BOTH(f16, In), BOTH(f32, In)

constinit const RowKernel kCastRows[] = {
    FROM(u8),  FROM(s8),  FROM(u16), FROM(s16), FROM(u32),
    FROM(s32), FROM(s64), FROM(f16), FROM(f32), {},
};

}  // namespace transom::TRANSOM_ISA
