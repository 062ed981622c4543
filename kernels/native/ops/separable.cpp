// The passes of resize's filters. In both, a vector's lanes share their weights: going down they
// hold a row's neighbours, and going across one element each of several rows.

#include "core/exports.h"
#include "lanes/transpose.h"
#include "lanes/words.h"
#include "ops/separable_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr int kFractionBits = 22;

template <class In, class Out>
struct Arithmetic {
  static constexpr bool kInFloats = kIsFloat<In> || kIsFloat<Out>;
  static constexpr bool kIsFixed = sizeof(In) == 1 && sizeof(Out) == 1;
  using Weight = std::conditional_t<kInFloats, f32, s32>;
  using Sum = Vec<Weight>;

  static Sum start() { return Sum{} + (kIsFixed ? 1 << (kFractionBits - 1) : 0); }

  // In exact sums every weight is 1.
  static Sum add(Sum sum, Sum values, const u32* weight) {
    return sum + (kInFloats || kIsFixed ? values * read<Weight>(weight) : values);
  }

  // An output's bits, or an integer that has yet to saturate.
  static S32 finish(Sum sum, f32 scale) {
    if constexpr (sizeof(Out) == 4)
      return bit_cast<S32>(sum);
    else if constexpr (kIsFixed)
      return sum >> kFractionBits;
    else if constexpr (kInFloats)
      return round_small(sum);
    else
      return round_small(to_float(sum) * scale);
  }
};

template <class In, class Out>
[[gnu::flatten]] void down(const FilterPass& given) {
  using By = Arithmetic<In, Out>;
  const FilterPass pass = given;
  for (Index row = 0; row < pass.outputs; ++row) {
    const Byte* const top = pass.in + (pass.first[row] - pass.origin) * pass.in_pitch;
    const u32 *const weights = pass.weights + row * pass.weight_stride, *const end =
                                                                            weights +
                                                                            pass.counts[row];
    for_each_step<4 * kLanes>(max(pass.lines, kLeastRowElements), [&](Index at) {
      typename By::Sum sums[4];
      unroll<4>([&](int part) { sums[part] = By::start(); });
      const Byte* from = top + at * kSize<In>;
      for (const u32* weight = weights; weight < end; ++weight, from += pass.in_pitch) {
        unroll<4>([&](int part) {
          const Byte* const own = from + part * kLanes * kSize<In>;
          if constexpr (By::kInFloats)
            sums[part] = By::add(sums[part], load_as_float<In>(own), weight);
          else
            sums[part] = By::add(sums[part], load_widened<In>(own), weight);
        });
      }
      Byte* const to = pass.out + row * pass.out_pitch + at * kSize<Out>;
      const auto result = [&](int part) { return By::finish(sums[part], pass.scale); };
      if constexpr (sizeof(Out) == 4) {
        unroll<4>([&](int part) { store(to + part * kSize<S32>, result(part)); });
      } else {
        store_saturated<Out>(to, result(0), result(1), result(2), result(3));
      }
    });
  }
}

// Of `Channels` channels, whose sums are independent and share each weight.
template <class By, int Channels>
TRANSOM_INLINE void weigh_columns(const FilterPass& pass, const typename By::Sum* columns,
                                  S32* results) {
  for (Index pixel = 0; pixel < pass.outputs; ++pixel, results += pass.channels) {
    typename By::Sum sums[Channels];
    unroll<Channels>([&](int c) { sums[c] = By::start(); });
    const auto* from = columns + (pass.first[pixel] - pass.origin) * pass.channels;
    const u32 *weight = pass.weights + pixel * pass.weight_stride, *const end =
                                                                       weight + pass.counts[pixel];
    do {
      unroll<Channels>([&](int c) { sums[c] = By::add(sums[c], from[c], weight); });
      from += pass.channels;
    } while (++weight < end);
    unroll<Channels>([&](int c) { results[c] = By::finish(sums[c], pass.scale); });
  }
}

// Rows are transposed as 32-bit words, whatever their type.
template <class In, class Out>
[[gnu::flatten]] void across(const FilterPass& given) {
  using By = Arithmetic<In, Out>;
  const FilterPass pass = given;
  const Index inputs = max(pass.inputs * pass.channels, kLeastRowElements),
              outputs = max(pass.outputs * pass.channels, kLeastRowElements);
  auto* const columns = reinterpret_cast<typename By::Sum*>(pass.scratch);
  S32* const results = reinterpret_cast<S32*>(columns + inputs);

  for (Index top = 0; top < pass.lines; top += kLanes) {
    // Spare lanes repeat the last row.
    const auto row_of = [&](int lane) { return min(top + lane, pass.lines - 1); };
    const Byte* sources[kLanes];
    unroll<kLanes>([&](int lane) { sources[lane] = pass.in + row_of(lane) * pass.in_pitch; });
    for_each_step<kLanes * kPerWord<In>>(inputs, [&](Index at) {
      transpose_square(
          [&](int lane) {
            __builtin_prefetch(sources[lane] + at * kSize<In> + kLanes * pass.in_pitch);
            return load<f32>(sources[lane] + at * kSize<In>);
          },
          [&](int word, F32 words) {
            unroll<kPerWord<In>>([&](int place) {
              auto& column = columns[at + word * kPerWord<In> + place];
              if constexpr (By::kInFloats)
                column = float_in<In>(bit_cast<S32>(words), place);
              else
                column = integer_in<In>(bit_cast<S32>(words), place);
            });
          });
    });

    Index c = 0;
    for (; c + 4 <= pass.channels; c += 4) weigh_columns<By, 4>(pass, columns + c, results + c);
    for (; c + 3 <= pass.channels; c += 3) weigh_columns<By, 3>(pass, columns + c, results + c);
    for (; c < pass.channels; ++c) weigh_columns<By, 1>(pass, columns + c, results + c);

    for_each_step<kLanes * kPerWord<Out>>(outputs, [&](Index at) {
      transpose_square(
          [&](int word) {
            const S32* const own = results + at + word * kPerWord<Out>;
            if constexpr (sizeof(Out) == 4)
              return bit_cast<F32>(*own);
            else
              return bit_cast<F32>(words_of<Out>(
                  [&](int place) { return clamp(own[place], S32{}, splat<s32>(kHighest<Out>)); }));
          },
          [&](int lane, F32 words) {
            store(pass.out + row_of(lane) * pass.out_pitch + at * kSize<Out>, words);
          });
    });
  }
}

template <class In, class Out>
constexpr SeparableLoops kDown{down<In, Out>};
template <class In, class Out>
constexpr SeparableLoops kAcross{across<In, Out>};

template <class In, class Out>
constexpr Export kDownExport = exported<In, Out>("down", kDown<In, Out>);
template <class In, class Out>
constexpr Export kAcrossExport = exported<In, Out>("across", kAcross<In, Out>);

}  // namespace

TRANSOM_EXPORTS(kAcrossExport<u8, u8>, kDownExport<u8, u8>, kDownExport<u8, s32>,
                kAcrossExport<s32, u8>, kAcrossExport<u8, f32>, kDownExport<f32, u8>,
                kAcrossExport<s8, f32>, kDownExport<f32, s8>, kAcrossExport<u16, f32>,
                kDownExport<f32, u16>, kAcrossExport<f32, f32>, kDownExport<f32, f32>);

}  // namespace transom::TRANSOM_ISA
