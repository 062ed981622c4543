#include "drivers/fit_quantization.h"

#include <cmath>
#include <cstring>
#include <mutex>

#include "core/pool.h"
#include "core/tiling.h"
#include "drivers/copy.h"

namespace transom {
namespace {

constexpr Index kTileBytes = 32 << 10;

}  // namespace

Index FitQuantization::widen(const Array& x, FloatRange& range) const {
  Nest nest = broadcast(&x, 1);
  nest.sort_by(0);
  nest.collapse();
  const Tiling tiling(nest, fill_extents(nest, kTileBytes / itemsize_));
  std::mutex mutex;
  const auto of_tiles = [&](Index begin, Index end) {
    FloatRange own;
    tiling.for_each(begin, end, [&](const Tile& tile) {
      const Byte* const from = x.data + tile.place.offset(0);
      const Index count = tile.nest.size();
      if (count >= kLeastRowElements && tile.nest.is_dense(0, itemsize_))
        return loops_.widen(from, count, &own);
      Byte* const gathered = thread_scratch(kTileBytes);
      std::memset(gathered, 0, kLeastRowElements * itemsize_);
      gather(*target_.copy, tile.nest, 0, itemsize_, gathered, from);
      loops_.widen(gathered, std::max(count, kLeastRowElements), &own);
    });
    const std::scoped_lock lock(mutex);
    range = {std::min(range.low, own.low), std::max(range.high, own.high)};
  };
  return parallel_ranges(target_.threads, target_.windows(x.bytes(), tiling.count()),
                         tiling.count(), of_tiles);
}

Index FitQuantization::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1 && outputs.size() == 2, "wrong operand count");
  require(inputs[0].itemsize == itemsize_ && outputs[0].bytes() == sizeof(f32) &&
              outputs[1].bytes() == sizeof(u8),
          "an operand has the wrong type");
  FloatRange range;
  const Index windows = inputs[0].size() ? widen(inputs[0], range) : 1;
  const auto [low, high] = range;
  const f32 step = std::isfinite(high - low) ? (high - low) / 255 : (high / 2 - low / 2) / 127.5f;
  const f32 scale = step == 0 ? 1 : step;
  std::memcpy(outputs[0].data, &scale, sizeof scale);
  *outputs[1].data = static_cast<u8>(std::min(std::rint(-low / scale), 255.f));
  return windows;
}

}  // namespace transom
