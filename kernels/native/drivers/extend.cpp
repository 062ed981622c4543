// Along an axis the output is made of runs that go forwards, go backwards or stand still. So a tile
// is a few strided copies, and whatever lies past one period is a copy of the tile's own start.

#include "drivers/extend.h"

#include <algorithm>

#include "core/pool.h"
#include "core/tiling.h"
#include "drivers/copy.h"
#include "drivers/movement.h"

namespace transom {
namespace {

struct Run {
  Index source, step, length;
};

Run run_at(const ExtendedAxis& axis, Index index) {
  Index at = axis.start + index;
  if (axis.period) at %= axis.period;
  if (at < 0) return {0, 0, -at};
  if (at < axis.size) return {at, 1, axis.size - at};
  if (axis.period) return {axis.mirror - at, -1, axis.period - at};
  return {axis.size - 1, 0, PTRDIFF_MAX};
}

struct TileFiller {
  const CopyLoops& copy;
  Index itemsize;
  const ExtendedAxis* axes;
  const Tiling& tiling;
  const Tile& tile;
  bool streaming;
  // The tile, narrowed to one run on the axes that `fill` has passed.
  Nest block = tile.nest;

  void fill(int axis, Byte* to, const Byte* from) {
    if (axis == block.rank()) return copy_block(copy, block, itemsize, to, from, streaming);
    const Axis whole = block[axis];
    const Index first = tiling.start(tile, axis);
    const Index period = axes[axis].period,
                unique = period ? std::min(period, whole.size) : whole.size;
    const auto fill_runs = [&](Index begin, Index end) {
      for (Index at = begin; at < end; at += block[axis].size) {
        const Run run = run_at(axes[axis], first + at);
        block[axis] = {std::min(run.length, end - at),
                       {whole.strides[kTo], run.step * whole.strides[kFrom]}};
        fill(axis + 1, to + at * whole.strides[kTo], from + run.source * whole.strides[kFrom]);
      }
    };
    // A thin border comes after the body, which brings its lines into the cache.
    const Index first_run = std::min(run_at(axes[axis], first).length, unique);
    fill_runs(first_run, unique);
    fill_runs(0, first_run);
    block[axis] = whole;
    for (Index done = unique; done < whole.size; done *= 2) {
      Nest again = block;
      for (int each = 0; each < again.rank(); ++each) {
        again[each].strides[kFrom] = again[each].strides[kTo];
      }
      again[axis].size = std::min(done, whole.size - done);
      copy_block(copy, again, itemsize, to + done * whole.strides[kTo], to);
    }
  }
};

}  // namespace

Extend::Extend(const Target& target, std::vector<ExtendedAxis> axes)
    : target_(target), axes_(std::move(axes)) {
  for (const auto& [size, start, period, mirror] : axes_) {
    const bool turns_inside = period <= size || (mirror < 2 * size && mirror >= period - 1);
    require(size > 0 && (period == 0 || (period >= size && start >= 0 && turns_inside)),
            "the extension leaves its input");
  }
}

Index Extend::run(Arrays inputs, Arrays outputs) const {
  const Array& out = only_output(outputs);
  require(inputs.size() == 1, "wrong operand count");
  const Array& x = inputs[0];
  require(x.itemsize == out.itemsize, "the input has the wrong type");
  require(x.rank <= out.rank && out.rank == std::ssize(axes_), "an operand has the wrong rank");
  if (out.size() == 0) return 1;

  Nest nest;
  for (int axis = 0, own = x.rank - out.rank; axis < out.rank; ++axis, ++own) {
    require(axes_[axis].size == (own < 0 ? 1 : x.shape[own]), "the input has the wrong shape");
    nest.push({out.shape[axis], {out.strides[axis], own < 0 ? 0 : x.strides[own]}});
  }
  // Large enough for its many small copies not to count, and still cached for its borders.
  const Extents extents = fill_extents(nest, 2 * target_.window_bytes / out.itemsize);
  bool streaming = target_.streams(x.bytes() + out.bytes());
  for (int axis = 0; axis < out.rank; ++axis) {  // what is read back has to stay cached
    streaming &= !axes_[axis].period || extents.of[axis] <= axes_[axis].period;
  }
  const Tiling tiling(nest, extents);
  const Index windows = target_.windows(2 * out.bytes(), tiling.count());
  return parallel_ranges(target_.threads, windows, tiling.count(), [&](Index begin, Index end) {
    tiling.for_each(begin, end, [&](const Tile& tile) {
      TileFiller{*target_.copy, out.itemsize, axes_.data(), tiling, tile, streaming}.fill(
          0, out.data + tile.place.offset(kTo), x.data);
    });
    if (streaming) target_.copy->finish_streaming();
  });
}

}  // namespace transom
