// From strips of integer sums to the output: the bias, the output stage and the store.

#include "gemm/convert.h"
#include "gemm/scale.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr int kVectors = kStripColumns / kLanes;

// A value for each column of a strip.
template <class T>
struct PerColumn {
  Vec<T> at[kVectors];

  TRANSOM_INLINE explicit PerColumn(const void* from) {
    unroll<kVectors>(
        [&](int part) { at[part] = load<T>(static_cast<const T*>(from) + part * kLanes); });
  }
};

template <class T>
TRANSOM_INLINE PerColumn<T> load_bias(const Product& product, const Strip& strip) {
  T values[kStripColumns] = {};
  if (product.bias) {
    const Index stride = product.bias_stride;
    const Byte* from = product.bias + (product.first_channel + strip.first_column) * stride;
    if (strip.columns == kStripColumns && stride == kSize<T>) return PerColumn<T>(from);
    for (Index at = 0; at < strip.columns; ++at) values[at] = read<T>(from + at * stride);
  }
  return PerColumn<T>(values);
}

struct StripChannels {
  Channels at[kVectors];
  bool are_ordinary = true, fit_32_bits = true;

  TRANSOM_INLINE StripChannels(const Product& product, const Strip& strip) {
    const OutputStage& stage = product.stage;
    const Index entry = (product.first_channel + strip.first_column) * stage.channel_step;
    const PerColumn<s32> bias = load_bias<s32>(product, strip), factors(stage.factors + entry),
                         terms(stage.terms + entry);
    unroll<kVectors>([&](int part) {
      at[part] = {bias.at[part], factors.at[part], terms.at[part]};
      are_ordinary &= is_ordinary(product, at[part]);
      fit_32_bits &= stays_within(kHighest<s32>, product, bias.at[part]);
    });
  }
};

template <class Out>
[[gnu::noinline]] void scatter(const Out* values, Index count, Byte* to, Index stride) {
  for (Index at = 0; at < count; ++at) store(to + at * stride, values[at]);
}

// Stores what `convert(sums, values)` makes of the strip, `Rows` rows at a time.
template <class Out, int Rows, class Convert>
TRANSOM_INLINE void store_rows(const Product& product, const Strip strip, const Convert& convert) {
  static_assert(Rows <= 2, "a strip has no more rows to spare");
  constexpr Index kRowBytes = kStripColumns * kSize<Out>;
  const Index stride = product.out.channels.stride, offset = strip.first_column * stride;
  const auto each_row = [&](const auto& write) {
    const u32* sums = static_cast<const u32*>(strip.sums);
    for (Index first = 0; first < strip.row_count;
         first += Rows, sums += Rows * strip.sums_stride) {
      Out values[Rows * kStripColumns];
      convert(sums, values);
      unroll<Rows>([&](int at) {
        if (first + at == strip.row_count) return;
        if (Byte* to = strip.rows[first + at]) write(values + at * kStripColumns, to + offset);
      });
    }
  };
  if (stride == kSize<Out> && strip.columns == kStripColumns) {
    each_row([](const Out* values, Byte* to) {
      constexpr Index kPiece = min<Index>(kRowBytes, sizeof(S32));
      unroll<kRowBytes / kPiece>([&](int at) {
        // As a vector, or GCC would copy it through the stack, 16 bytes at a time.
        const Byte* from = reinterpret_cast<const Byte*>(values) + at * kPiece;
        store(to + at * kPiece, read<Fixed<Byte, kPiece>>(from));
      });
    });
  } else {
    each_row([&](const Out* values, Byte* to) {
      if (stride == kSize<Out> && strip.columns == kStripColumns / 2) {
        __builtin_memcpy(to, values, kRowBytes / 2);
      } else {
        scatter(values, strip.columns, to, stride);
      }
    });
  }
}

// For a 32-bit output: `apply(sums, vector)` gives the values for one vector of a row.
template <class Sum, class Apply>
TRANSOM_INLINE void store_wide(const Product& product, const Strip& strip, const Apply& apply) {
  store_rows<u32, 1>(product, strip, [&](const u32* sums, u32* values) {
    unroll<kVectors>(
        [&](int at) { store(values + at * kLanes, apply(load<Sum>(sums + at * kLanes), at)); });
  });
}

// The same for bytes. The values are clamped after narrowing, when they fill fewer vectors.
template <class Out, class Apply>
TRANSOM_INLINE void store_narrow(const Product& product, const Strip& strip, const Apply& apply) {
  constexpr int kRows = divide_up(4, kVectors);
  const Index stride = strip.sums_stride;
  const Vec<Out> low = splat<Out>(product.stage.low), high = splat<Out>(product.stage.high);
  store_rows<Out, kRows>(product, strip, [&](const u32* sums, Out* values) {
    const auto scaled = [&](int at) {
      return apply(load<s32>(sums + at / kVectors * stride + at % kVectors * kLanes),
                   at % kVectors);
    };
    unroll<kRows * kVectors / 4>([&](int group) {
      const int at = 4 * group;
      store_saturated<Out>(values + at * kLanes, scaled(at), scaled(at + 1), scaled(at + 2),
                           scaled(at + 3));
    });
    unroll<kRows * kStripColumns / kLanesOf<Out>>([&](int at) {
      Out* bytes = values + at * kLanesOf<Out>;
      store(bytes, clamp(load<Out>(bytes), low, high));
    });
  });
}

void finish_s32(const Product& product, const Strip& strip) {
  if (!product.bias) return store_wide<s32>(product, strip, [](S32 sums, int) { return sums; });
  const auto bias = load_bias<s32>(product, strip);
  store_wide<s32>(product, strip, [&](S32 sums, int at) { return add_sat(sums, bias.at[at]); });
}

void finish_s64(const Product& product, const Strip& strip) {
  const auto bias = load_bias<s32>(product, strip);
  store_rows<s64, 1>(product, strip, [&](const u32* sums, s64* values) {
    unroll<kStripColumns / kLanesOf<s64>>([&](int part) {
      const Index at = part * kLanesOf<s64>;
      store(values + at, load_widened_64<s32>(sums + at) +
                             load_widened_64<s32>(reinterpret_cast<const s32*>(bias.at) + at));
    });
  });
}

void finish_scaled_f32(const Product& product, const Strip& strip) {
  const StripChannels channels(product, strip);
  store_wide<s32>(product, strip, [&](S32 sums, int at) {
    const S32 bias = channels.at[at].bias;
    return scale_in_floats(channels.fit_32_bits ? to_float(sums + bias) : float_totals(sums, bias),
                           channels.at[at]);
  });
}

template <class Out>
void finish_quantized(const Product& product, const Strip& strip) {
  const StripChannels channels(product, strip);
  const bool in_floats = product.stage.in_floats;
  const s32 zero_point = product.stage.zero_point;
  if (!channels.are_ordinary && channels.fit_32_bits && !in_floats) {
    store_narrow<Out>(product, strip, [&](S32 sums, int at) {
      const auto [bias, multipliers, shifts] = channels.at[at];
      return add_zero_point(rescale(sums + bias, multipliers, shifts), zero_point);
    });
  } else if (!channels.are_ordinary) {
    store_narrow<Out>(product, strip, [&](S32 sums, int at) {
      return add_zero_point(scale_in_general(in_floats, sums, channels.at[at]), zero_point);
    });
  } else if (in_floats) {
    store_narrow<Out>(product, strip, [&](S32 sums, int at) {
      return round_in_floats(sums + channels.at[at].bias, channels.at[at], zero_point);
    });
  } else if (product.stage.low >= zero_point) {
    ScaleBeforeRelu scales[kVectors];
    unroll<kVectors>([&](int at) {
      const auto [bias, multipliers, shifts] = channels.at[at];
      scales[at] = {bias, multipliers, shifts, zero_point};
    });
    store_narrow<Out>(product, strip, [&](S32 sums, int at) { return scales[at].apply(sums); });
  } else {
    OrdinaryScale scales[kVectors];
    unroll<kVectors>(
        [&](int at) { scales[at] = {channels.at[at].factors, channels.at[at].terms, zero_point}; });
    store_narrow<Out>(product, strip, [&](S32 sums, int at) {
      return scales[at].apply(sums + channels.at[at].bias);
    });
  }
}

}  // namespace

constexpr Finishes kFinishes = {
    .to_s32 = finish_s32,
    .to_s64 = finish_s64,
    .to_scaled_f32 = finish_scaled_f32,
    .to_u8 = finish_quantized<u8>,
    .to_s8 = finish_quantized<s8>,
};

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("finishes", kFinishes));
}  // namespace transom::TRANSOM_ISA
