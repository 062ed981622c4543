// lookup, for bytes and tables of bytes.

#include "core/exports.h"
#include "lanes/fetch.h"
#include "lanes/pixels.h"
#include "ops/lookup_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

template <int C>
[[gnu::flatten]] void look_up(const Byte* tables, const Byte* from, Byte* to, Index count) {
  // A copy, which can stay in registers since no store can change it.
  const auto own = read<Channels<C * 256 / kPixels>>(tables);
  for (Index next = 0; next < count; next += kPixels) {
    const Index at = min(next, count - kPixels) * C;
    fetch_ahead<C * kPixels>(from + at), fetch_ahead<C * kPixels>(to + at);
    Channels<C> pixels = load_pixels<C>(from + at);
    unroll<C>([&](int c) {
      pixels.of[c] = look_up_bytes(reinterpret_cast<const Byte*>(&own) + 256 * c, pixels.of[c]);
    });
    store_pixels(to + at, pixels);
  }
}

constexpr LookupLoops kLoops{{look_up<1>, look_up<2>, look_up<3>, look_up<4>}};

}  // namespace

TRANSOM_EXPORTS(exported("lookup", kLoops));

}  // namespace transom::TRANSOM_ISA
