#include "drivers/quantize_dynamic.h"

#include <cmath>
#include <cstring>
#include <mutex>

#include "core/pool.h"
#include "core/tiling.h"
#include "drivers/copy.h"

namespace transom {
namespace {

enum Operand { kOut, kX };

constexpr Index kTileElements = 16 << 10;

}  // namespace

// Calls `body(tile, floats, count, spare)` with each tile's part of x, made dense and padded with
// zeros, and room for as many bytes.
template <class Body>
Index QuantizeDynamic::for_each_tile(const Array& x, const Array& out, const Body& body) const {
  const Array arrays[] = {out, x};
  Nest nest = broadcast(arrays, 2);
  if (nest.size() == 0) return 1;
  nest.sort_by(kOut);
  nest.collapse();
  const Tiling tiling(nest, fill_extents(nest, kTileElements));
  const auto of_tiles = [&](Index begin, Index end) {
    const Scratch scratch(kTileElements * (itemsize_ + 1));
    tiling.for_each(begin, end, [&](const Tile& tile) {
      const Byte* floats = x.data + tile.place.offset(kX);
      const Index count = std::max(tile.nest.size(), DynamicLoops::kLeastElements);
      if (count > tile.nest.size() || !tile.nest.is_dense(kX, itemsize_)) {
        std::memset(scratch.data(), 0, DynamicLoops::kLeastElements * itemsize_);
        gather(*target_.copy, tile.nest, kX, itemsize_, scratch.data(), floats);
        floats = scratch.data();
      }
      body(tile, floats, count, scratch.data() + kTileElements * itemsize_);
    });
  };
  return parallel_ranges(target_.threads, target_.windows(x.bytes(), tiling.count()),
                         tiling.count(), of_tiles);
}

Index QuantizeDynamic::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1 && outputs.size() == 3, "wrong operand count");
  const Array &x = inputs[0], &out = outputs[0];
  require(x.itemsize == itemsize_ && out.itemsize == 1 && outputs[1].bytes() == sizeof(f32) &&
              outputs[2].bytes() == 1,
          "an operand has the wrong type");
  f32 low = 0, high = 0;
  std::mutex mutex;
  for_each_tile(x, out, [&](const Tile&, const Byte* floats, Index count, Byte*) {
    FloatRange own;
    loops_.widen(floats, count, &own);
    const std::scoped_lock lock(mutex);
    low = std::min(low, own.low);
    high = std::max(high, own.high);
  });

  const f32 step = std::isfinite(high - low) ? (high - low) / 255 : (high / 2 - low / 2) / 127.5f;
  const f32 scale = step == 0 ? 1 : step;
  const u8 zero_point = static_cast<u8>(std::min(std::rint(-low / scale), 255.f));
  std::memcpy(outputs[1].data, &scale, sizeof scale);
  *outputs[2].data = zero_point;

  return for_each_tile(x, out, [&](const Tile& tile, const Byte* floats, Index count, Byte* spare) {
    Byte* const to = out.data + tile.place.offset(kOut);
    const bool is_direct = count == tile.nest.size() && tile.nest.is_dense(kOut, 1);
    loops_.quantize(floats, is_direct ? to : spare, count, scale, zero_point);
    if (!is_direct) scatter(*target_.copy, tile.nest, kOut, 1, to, spare);
  });
}

}  // namespace transom
