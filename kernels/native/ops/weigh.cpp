// Weighted and running sums of rows. Integers are summed unsigned, so they wrap.

#include "core/exports.h"
#include "lanes/fetch.h"
#include "lanes/weighing.h"
#include "ops/filter_steps.h"

namespace transom::TRANSOM_ISA {
namespace {

template <class T, class Change>
TRANSOM_INLINE void change(Block<T>& block, const Change& changed) {
  unroll<kBlockVectors>([&](int i) { block.of[i] = changed(block.of[i]); });
}

template <class T>
TRANSOM_INLINE void store_block(Byte* to, const Block<T>& block) {
  fetch_ahead<sizeof block>(to);
  unroll<kBlockVectors>([&](int i) { store(to + i * kSize<Vec<T>>, block.of[i]); });
}

// Stores signed results at element `at` of a row of this type.
template <class T>
TRANSOM_INLINE void store_results(Type type, Byte* row, Index at, const Block<T>& block) {
  using Signed = Vec<std::make_signed_t<T>>;
  const auto result = [&](int i) { return Signed(block.of[i]); };
  const auto halve = [&]<class To>(To) {
    fetch_ahead<Block<T>::kElements * kSize<To>>(row + at * kSize<To>);
    unroll<kBlockVectors / 2>([&](int i) {
      store_halved<To>(row + (at + 2 * i * kLanesOf<T>)*kSize<To>, result(2 * i),
                       result(2 * i + 1));
    });
  };
  if constexpr (sizeof(T) == 2) {
    if (type == Type::U8) return halve(u8{});
  } else {
    if (type == Type::U8) {
      fetch_ahead<Block<T>::kElements>(row + at);
      return unroll<kBlockVectors / 4>([&](int i) {
        store_saturated<u8>(row + at + 4 * i * kLanes, result(4 * i), result(4 * i + 1),
                            result(4 * i + 2), result(4 * i + 3));
      });
    }
    if (type == Type::S16) return halve(s16{});
    if (type == Type::U16) return halve(u16{});
  }
  store_block(row + at * kSize<T>, block);
}

TRANSOM_INLINE S32 truncate_small(F32 a) {
#if defined(TRANSOM_SCALAR_LANES)
  return static_cast<s32>(a);
#else
  return __builtin_convertvector(a, S32);
#endif
}

template <class T>
TRANSOM_INLINE void finish(Block<T> block, const Ending& ending, Byte* row, Index at) {
  using V = Vec<T>;
  using Signed = Vec<std::make_signed_t<T>>;
  const auto quotient = [&](V n) {
    const V high = multiply_high(n, splat<T>(ending.magic));
    return V(V(high + (V(n - high) >> 1)) >> (ending.shift - 1));
  };
  if (ending.rounding == Ending::kShift) {
    change(block, [&](V sum) { return V(sum >> ending.shift); });
  } else if (ending.rounding == Ending::kFloor) {
    change(block, quotient);
  } else if (ending.rounding == Ending::kNearestEven) {
    const V divisor = splat<T>(ending.divisor), signs = splat<T>(-ending.is_signed);
    change(block, [&](V sum) {
      const V sign = V(Signed(sum) >> (8 * sizeof(T) - 1)) & signs, size = (sum ^ sign) - sign;
      const V whole = quotient(size), rest = size - whole * divisor;
      const V up = V(divisor - (rest + rest + (whole & 1))) >> (8 * sizeof(T) - 1);
      return V(((whole + up) ^ sign) - sign);
    });
  } else if constexpr (sizeof(T) == 4) {
    if (ending.rounding == Ending::kReciprocal) {
      const f32 reciprocal = 1 / static_cast<f32>(ending.divisor);
      change(block, [&](V sum) { return V(truncate_small(to_float(S32(sum)) * reciprocal)); });
    }
  }
  store_results(ending.out, row, at, block);
}

TRANSOM_INLINE void finish(Block<f32> block, const Ending& ending, Byte* row, Index at) {
  if (ending.rounding != Ending::kNone)
    change(block, [&](F32 sum) { return sum / static_cast<f32>(ending.divisor); });
  if (ending.out == Type::F32) return store_block(row + at * kSize<f32>, block);
  Block<u32> whole;
  unroll<kBlockVectors>([&](int i) {
    const F32 positive = block.of[i] > 0 ? block.of[i] : F32{}, most = splat(65535.f);
    whole.of[i] = Vec<u32>(round_small(positive < most ? positive : most));
  });
  store_results(ending.out, row, at, whole);
}

template <class In, class Total>
[[gnu::flatten]] void weigh(Rows rows, const void* weights, Index taps, const Ending& given,
                            Index count, Byte* to) {
  const Ending ending = given;  // a copy, which no store can alias
  for_each_long_step<Block<Total>::kElements>(count, [&](Index at) {
    const Index offset = at * kSize<In>;
    // The last row is the newest, and may lie in the image.
    if (taps > 0) fetch_ahead<Block<Total>::kElements * kSize<In>>(rows[taps - 1] + offset);
    Block<Total> block;
    unroll<kBlockVectors>([&](int i) { block.of[i] = splat<Total>(ending.start); });
    if constexpr (sizeof(Total) > sizeof(In)) {
      for (Index tap = 0; tap < taps; tap += 2) {
        add_pair<In>(block, rows[tap] + offset, rows[tap + 1] + offset,
                     static_cast<const std::make_signed_t<In>*>(weights) + tap);
      }
      put_in_order(block);
    } else {
      for (Index tap = 0; tap < taps; ++tap) {
        const Vec<Total> weight = splat(static_cast<const Total*>(weights)[tap]);
        unroll<kBlockVectors>([&](int i) {
          const Vec<Total> x = load<Total>(rows[tap] + offset + i * kSize<Vec<Total>>);
          if constexpr (kIsFloat<Total>) {
            block.of[i] = fma(x, weight, block.of[i]);
          } else {
            block.of[i] += x * weight;
          }
        });
      }
    }
    finish(block, ending, to, at);
  });
}

template <class From, class To>
TRANSOM_INLINE Vec<To> load_as(const Byte* row, Index at) {
  const Byte* const from = row + at * kSize<From>;
  if constexpr (std::is_same_v<From, To>) {
    return load<To>(from);
  } else if constexpr (kIsFloat<To>) {
    return to_float(load_wide<From, s32>(from));
  } else {
    return load_wide<From, To>(from);
  }
}

template <class In, class Total>
[[gnu::flatten]] void slide(const Byte* before, const Byte* entering, const Byte* leaving,
                            Byte* sums, const Ending& given, Index count, Byte* to) {
  const Ending ending = given;
  for_each_long_step<Block<Total>::kElements>(count, [&](Index at) {
    Block<Total> block;
    unroll<kBlockVectors>([&](int i) {
      const Index own = at + i * kLanesOf<Total>;
      block.of[i] = load_as<Total, Total>(before, own) + load_as<In, Total>(entering, own) -
                    load_as<In, Total>(leaving, own);
    });
    store_block(sums + at * kSize<Total>, block);
    finish(block, ending, to, at);
  });
}

template <class From, class To>
[[gnu::flatten]] void convert(const Byte* from, Index count, Byte* to) {
  for_each_long_step<Block<To>::kElements>(count, [&](Index at) {
    Block<To> block;
    unroll<kBlockVectors>(
        [&](int i) { block.of[i] = load_as<From, To>(from, at + i * kLanesOf<To>); });
    store_block(to + at * kSize<To>, block);
  });
}

[[gnu::flatten]] void narrow(const Byte* from, Index count, Byte* to) {
  for_each_long_step<2 * kLanesOf<s16>>(count, [&](Index at) {
    store_halved<u8>(to + at, load_as<s16, s16>(from, at),
                     load_as<s16, s16>(from, at + kLanesOf<s16>));
  });
}

template <class In, class Total>
constexpr WeighLoop kWeigh{weigh<In, Total>};
template <class In, class Total>
constexpr SlideLoop kSlide{slide<In, Total>};
template <class From, class To>
constexpr ConvertLoop kConvert{convert<From, To>};
constexpr ConvertLoop kNarrow{narrow};

}  // namespace

#define WEIGH(In, Total) exported<In, Total>("weigh", kWeigh<In, Total>)
#define SLIDE(In, Total) exported<In, Total>("slide", kSlide<In, Total>)
#define CONVERT(From, To) exported<From, To>("convert", kConvert<From, To>)
TRANSOM_EXPORTS(WEIGH(u8, u16), WEIGH(u16, u16), WEIGH(s16, u32), WEIGH(u32, u32), WEIGH(f32, f32),
                SLIDE(u16, u16), SLIDE(u16, u32), SLIDE(u32, u32), CONVERT(u8, u16),
                CONVERT(u8, u32), CONVERT(u16, u32), CONVERT(s16, s32), CONVERT(u8, f32),
                CONVERT(u16, f32), exported<u16, u8>("convert", kNarrow));

}  // namespace transom::TRANSOM_ISA
