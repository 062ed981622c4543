// Reading an image where taps say. Each reading is written once, for lanes that hold either
// channels of one pixel or one channel of several pixels.

#include <utility>

#include "core/exports.h"
#include "ops/bilinear.h"
#include "ops/region_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

template <class T>
class OnePixel {
 public:
  using Indices = s32;
  using Weights = f32;
  static constexpr Index kPixels = 1, kChannels = kLanes;

  OnePixel(const TileSource& x, s32 row, s32 column)
      : first_(u32(row) < u32(x.height) && u32(column) < u32(x.width)
                   ? x.data + row * x.row_step + column * x.pixel_step
                   : nullptr) {}

  F32 operator()(const TileSource& x, Index channel) const {
    return first_ ? load_as_float<T>(first_ + channel * kSize<T>) : splat(x.outside);
  }

  static bool any_of(bool truth) { return truth; }

 private:
  const Byte* first_;
};

template <class T>
class SeveralPixels {
 public:
  using Indices = S32;
  using Weights = F32;
  static constexpr Index kPixels = kLanes, kChannels = 1;

  // Each axis is made safe by itself, so that the four taps of a blend share the work.
  SeveralPixels(const TileSource& x, S32 row, S32 column) {
    const auto has_row = U32(row) < u32(x.height), has_column = U32(column) < u32(x.width);
    inside_ = has_row & has_column;
    u32 rows[kLanes], columns[kLanes];
    store(rows, has_row ? row : 0);
    store(columns, has_column ? column : 0);
    unroll<kLanes>([&](int i) { offsets_[i] = rows[i] * x.row_step + columns[i] * x.pixel_step; });
  }

  F32 operator()(const TileSource& x, Index channel) const {
    const F32 values =
        gather(x.data + channel * x.channel_step, std::make_index_sequence<kLanes>());
    return inside_ ? values : splat(x.outside);
  }

  static bool any_of(auto mask) { return any(mask); }

 private:
  template <size_t... Lane>
  F32 gather(const Byte* plane, std::index_sequence<Lane...>) const {
    if constexpr (std::is_same_v<T, f32>) {
      return F32{read<f32>(plane + offsets_[Lane])...};
    } else if constexpr (std::is_same_v<T, f16>) {
      const u16 halves[] = {read<u16>(plane + offsets_[Lane])...};
      return load_half(halves);
    } else {
      return to_float(S32{read<T>(plane + offsets_[Lane])...});
    }
  }

  S32 inside_;
  Index offsets_[kLanes];
};

// The taps along one axis of the pixels that a vector holds.
template <class Pixels>
struct Taps {
  using Indices = typename Pixels::Indices;
  Indices first, second;
  F32 weight;

  Taps(const AxisTaps& taps, Index pixel)
      : first(read<Indices>(taps.first + pixel)),
        second(read<Indices>(taps.second + pixel)),
        weight(read<typename Pixels::Weights>(taps.weights + pixel) - F32{}) {}

  // Visits the indices from the first to the second. A lane that is done repeats its last.
  void for_each(const auto& visit) const {
    for (Indices index = first;; index = min(index + 1, second)) {
      visit(index);
      if (!Pixels::any_of(index < second)) return;
    }
  }
};

// The largest of a rectangle, for `Count` vectors from `channel` on, which stay in registers.
template <Reading How, int Count, class Pixels>
void find_largest(const TileSource& x, const Taps<Pixels>& rows, const Taps<Pixels>& columns,
                  const TileResults& out, Index channel, Index at) {
  const auto index_of = [&](auto row, auto column) {
    return out.first_index + row * out.index_pitch + column + S32{};
  };
  F32 best[Count];
  S32 indices[Count];
  unroll<Count>([&](int v) {
    best[v] = splat(-__builtin_inff());
    indices[v] = index_of(rows.first, columns.first);
  });
  rows.for_each([&](auto row) {
    columns.for_each([&](auto column) {
      const Pixels cell(x, row, column);
      unroll<Count>([&](int v) {
        const F32 value = cell(x, channel + v * Pixels::kChannels);
        if constexpr (How == Reading::kMax) {
          best[v] = max(best[v], value);
        } else {
          const auto stays = (value <= best[v]) | (best[v] != best[v]);
          best[v] = stays ? best[v] : value;
          indices[v] = stays ? indices[v] : index_of(row, column);
        }
      });
    });
  });
  unroll<Count>([&](int v) {
    const Index place = at + v * Pixels::kChannels * out.channel_pitch;
    store(out.values + place, best[v]);
    if constexpr (How == Reading::kArgmax) store(out.indices + place, indices[v]);
  });
}

template <class Pixels, Reading How>
[[gnu::flatten]] void read_tile(const TileSource& source, const TileTaps& taps,
                                const TileResults& results) {
  const TileSource x = source;  // copies that stores cannot alias
  const TileResults out = results;
  for (Index pixel = 0; pixel < taps.pixels; pixel += Pixels::kPixels) {
    const Taps<Pixels> rows(taps.rows, pixel), columns(taps.columns, pixel);
    const auto place = [&](Index c) { return pixel * out.pixel_pitch + c * out.channel_pitch; };
    // The last vector of channels may overlap the one before it.
    const auto for_each_channel = [&](Index next, const auto& body) {
      for (; next < x.channels; next += Pixels::kChannels)
        body(min(next, x.channels - Pixels::kChannels));
    };

    if constexpr (How == Reading::kFirst) {
      const Pixels cell(x, rows.first, columns.first);
      for_each_channel(0, [&](Index c) { store(out.values + place(c), cell(x, c)); });
    } else if constexpr (How == Reading::kBilinear) {
      const Pixels x00(x, rows.first, columns.first), x01(x, rows.first, columns.second);
      const Pixels x10(x, rows.second, columns.first), x11(x, rows.second, columns.second);
      for_each_channel(0, [&](Index c) {
        store(out.values + place(c), bilinear<f32>(x00(x, c), x01(x, c), x10(x, c), x11(x, c),
                                                   columns.weight, rows.weight));
      });
    } else {
      constexpr Index kBlock = 4 * Pixels::kChannels;
      Index next = 0;
      for (; next + kBlock <= x.channels; next += kBlock)
        find_largest<How, 4>(x, rows, columns, out, next, place(next));
      for_each_channel(next,
                       [&](Index c) { find_largest<How, 1>(x, rows, columns, out, c, place(c)); });
    }
  }
}

void locate(AxisTaps& taps, Index count, const Locating& locating) {
  const Locating how = locating;
  const auto [shift, scale, offset, factor] = how.coordinates;
  for (Index at = 0; at < count; at += kLanes) {
    F32 position = ((load<f32>(taps.weights + at) + shift) * scale + offset) * factor;
    position =
        position == position ? clamp(position, splat(how.low), splat(how.high)) : splat(-1.0f);
    const F32 whole = how.bilinear ? floor(position) : rint(position);
    store(taps.first + at, round_small(whole));
    store(taps.second + at, round_small(whole) + 1);
    store(taps.weights + at, position - whole);
  }
}

void add(f32* totals, const f32* values, Index count, f32 scale, bool fresh) {
  for (Index at = 0; at < count; at += kLanes) {
    const F32 term = load<f32>(values + at) * scale;
    store(totals + at, fresh ? term : load<f32>(totals + at) + term);
  }
}

void divide(f32* quotients, const f32* totals, Index count, f32 divisor) {
  for (Index at = 0; at < count; at += kLanes)
    store(quotients + at, load<f32>(totals + at) / divisor);
}

template <class T>
void narrow(f32* values, Index count) {
  for (Index at = 0; at < count; at += kLanes) {
    Byte* const to = reinterpret_cast<Byte*>(values) + at * kSize<T>;
    if constexpr (kIsFloat<T>) {
      store_float<T>(to, load<f32>(values + at));
    } else {
      store_saturated<T>(to, round_small(load<f32>(values + at)));
    }
  }
}

using enum Reading;

template <class T>
constexpr RegionLoops kLoops{
    kLanes,
    {read_tile<OnePixel<T>, kFirst>, read_tile<OnePixel<T>, kBilinear>,
     read_tile<OnePixel<T>, kMax>, read_tile<OnePixel<T>, kArgmax>},
    {read_tile<SeveralPixels<T>, kFirst>, read_tile<SeveralPixels<T>, kBilinear>,
     read_tile<SeveralPixels<T>, kMax>, read_tile<SeveralPixels<T>, kArgmax>},
    locate,
    add,
    divide,
    narrow<T>};

}  // namespace

TRANSOM_EXPORTS(exported<f32>("regions", kLoops<f32>), exported<f16>("regions", kLoops<f16>),
                exported<u8>("regions", kLoops<u8>), exported<s8>("regions", kLoops<s8>));

}  // namespace transom::TRANSOM_ISA
