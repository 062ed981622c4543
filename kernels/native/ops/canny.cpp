// Which pixels of a tile of gradients are canny's candidates.

#include "core/exports.h"
#include "lanes/narrow_products.h"
#include "lanes/pack.h"
#include "ops/detector_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr int kOne = 32768, kTan22 = 13573;  // the tangent of 67.5 degrees is 2 more

// `T` holds every magnitude exactly.
template <class Gradient, class T>
class Ridges {
 public:
  explicit Ridges(const PaddedTile& tile)
      : tile_(tile),
        low_(splat(static_cast<T>(tile.settings[0]))),
        high_(splat(static_cast<T>(tile.settings[1]))),
        is_squared_(tile.settings[2]),
        slack_(splat<T>(tile.settings[3] ? 0 : 1)),
        outside_(static_cast<T>(tile.settings[4])) {}

  void run() const {
    const auto magnitudes = [&](Index row) { return tile_.work[row % 3]; };
    for (Index row = 0; row < tile_.rows + 2; ++row) {
      measure(row, magnitudes(row));
      if (row < 2) continue;
      const Byte* const rows[] = {magnitudes(row - 2), magnitudes(row - 1), magnitudes(row)};
      Byte* const out = tile_.out + (row - 2) * tile_.out_pitch;
      for_each_step<kLanesOf<u8>>(tile_.count, [&](Index at) {
        store_pack<u8>(out + at, classify(row - 1, at + 1, rows));
      });
    }
  }

 private:
  using Values = Vec<T>;
  using Class = Signed<sizeof(T)>;

  Values gradient(int which, Index row, Index at) const {
    const Byte* const from = tile_.inputs[which] + row * tile_.pitch + at * kSize<Gradient>;
    const Values g = load_pack<T, Gradient, kLanesOf<T>>(from).of[0];
    if constexpr (std::is_same_v<Gradient, s32> && std::is_same_v<T, s32>) {
      return (g + 7 + (g >> 4 & 1)) >> 4;
    } else {
      return g;
    }
  }

  static Values size_of(Values g) { return g < 0 ? Values(-g) : g; }

  void measure(Index row, Byte* magnitudes) const {
    const Index length = tile_.count + 2;
    for (Index at = 0; at < length; at += kLanesOf<T>) {
      const Values gx = gradient(0, row, at), gy = gradient(1, row, at);
      const bool squares = sizeof(T) > 2 && is_squared_;
      store<Values>(magnitudes + at * kSize<T>,
                    squares ? gx * gx + gy * gy : size_of(gx) + size_of(gy));
    }
    if (outside_ == 0) return;
    const Index y = tile_.top + row;
    const Index width = y < 0 || y >= tile_.height ? -1 : tile_.width;
    if (tile_.left < 0) store(magnitudes, outside_);
    for (Index at = max<Index>(width - tile_.left, 0); at < length; ++at)
      store(magnitudes + at * kSize<T>, outside_);
  }

  Pack<u8, kLanesOf<u8>> classify(Index row, Index first, const Byte* const (&rows)[3]) const {
    Pack<Class, kLanesOf<u8>> classes{};
    const auto m = [&](int i, int down, Index across) {
      return load<T>(rows[1 + down] + (first + i * kLanesOf<T> + across) * kSize<T>);
    };
    Values highest{};
    TRANSOM_EACH_VECTOR(classes) highest = max<Values>(highest, m(i, 0, 0));
    if (!any(highest > low_)) return {};

    TRANSOM_EACH_VECTOR(classes) {
      const Index at = first + i * kLanesOf<T>;
      const Values gx = gradient(0, row, at), gy = gradient(1, row, at), own = m(i, 0, 0);
      const Values across = size_of(gx), down = size_of(gy);
      // The tangents are odd multiples of 2^-15, so rounding their products down changes nothing
      // for a gradient below 2^15 that is not 0.
      const Values level = tangent(across);
      const auto is_level = kIsFloat<T> ? down < level : down <= level;
      const auto is_steep = down > Values(level + across + across);
      const auto rival = [&](int i_down, Index i_across, Values slack) {
        return max<Values>(m(i, -i_down, -i_across), m(i, i_down, i_across) - slack);
      };
      const Values slanted = (gx < 0) == (gy < 0) ? rival(1, 1, Values{}) : rival(1, -1, Values{});
      const Values bound = is_level   ? rival(0, 1, slack_)
                           : is_steep ? rival(1, 0, slack_)
                                      : slanted;
      const Vec<Class> strength = own > high_ ? splat<Class>(2) : splat<Class>(1);
      classes.of[i] = own > max<Values>(bound, low_) ? strength : Vec<Class>{};
    }
    return convert<u8>(classes);
  }

  static Values tangent(Values size) {
    if constexpr (kIsFloat<T>) {
      return size * (T{kTan22} / kOne);
    } else if constexpr (sizeof(T) == 2) {
      return multiply_q15_down(size, kTan22);
    } else {
      return size * kTan22 >> 15;
    }
  }

  const PaddedTile& tile_;
  const Values low_, high_;
  const bool is_squared_;
  // 1 if a magnitude may equal the next one along its row or column.
  const Values slack_;
  const T outside_;
};

template <class Gradient, class T>
[[gnu::flatten]] void find_candidates(PaddedTile tile) {
  Ridges<Gradient, T>(tile).run();
}

template <class Gradient, class T>
constexpr DetectorLoops kLoops{find_candidates<Gradient, T>};

template <class Gradient, class T>
consteval Export candidates() {
  return exported<Gradient, Gradient, u8, T>("canny_candidates", kLoops<Gradient, T>);
}

}  // namespace

TRANSOM_EXPORTS(candidates<s16, s16>(), candidates<s16, s32>(), candidates<s32, s32>(),
                candidates<s32, f64>());

}  // namespace transom::TRANSOM_ISA
