// The output is cut into tiles, and a tile takes its part of every source before the next begins.
// So each line of the output is written by one thread, and while it is cached.

#include "drivers/movement.h"

#include <algorithm>
#include <bitset>
#include <cstdlib>
#include <utility>

#include "core/pool.h"
#include "drivers/copy.h"

namespace transom {
namespace {

// A tile is normally the size of the smallest window. A streamed one has to feed four long runs.
constexpr Index kStreamedTileScale = 8;
// Planes are staged in the first-level cache.
constexpr Index kPlanarStageBytes = 16 << 10;
// What each source should have of a tile, for its set-up not to count.
constexpr Index kBytesPerSource = 1024;
// How many elements of each line a tile reads from a transposed source.
constexpr Index kTransposedRun = 128;

// An array, and where in the output it goes.
struct PlacedInput {
  Array array;
  const Index* start;
  const RowOperation* conversion;
};

class Mover {
 public:
  Mover(const Target& target, std::span<const PlacedInput> sources, const Array& out)
      : target_(target), sources_(sources), out_(out), streaming_(target.streams(2 * out.bytes())) {
    // A spare stride carries each axis's number through the sorting.
    for (int axis = 0; axis < out.rank; ++axis) {
      if (out.shape[axis] == 1) continue;
      nest_.push({out.shape[axis], {out.strides[axis], sources[0].array.strides[axis], axis}});
    }
    nest_.sort_by(kTo);
    for (int axis = 0; axis < nest_.rank(); ++axis) {
      numbers_[axis] = static_cast<int>(std::exchange(nest_[axis].strides[kFrom + 1], 0));
    }
    if (sources.size() == 1) across_ = find_transposed_axis(nest_, kFrom, out.itemsize);
    packs_ = nest_.rank() > 1 && nest_.innermost().size <= kMostChannels &&
             std::ranges::any_of(sources, [&](const PlacedInput& source) {
               const int axis = numbers_[nest_.rank() - 1];
               return source.array.shape[axis] < out.shape[axis];
             });
  }

  Index run() const {
    const Tiling tiling(
        nest_, fill_extents(nest_, tile_bytes() / out_.itemsize, {across_, kTransposedRun}));
    const Index windows = target_.windows(2 * out_.bytes(), tiling.count());
    return parallel_ranges(target_.threads, windows, tiling.count(), [&](Index begin, Index end) {
      tiling.for_each(begin, end, [&](const Tile& tile) { fill(tiling, tile); });
      if (streaming_) target_.copy->finish_streaming();
    });
  }

 private:
  // A staged tile is put together in scratch memory. For a transposition that avoids writing to
  // many rows whose lines compete for one cache set. For a few interleaved channels the stage has a
  // plane for each, so that both copies run on vectors.
  bool is_staged() const {
    return packs_ || (across_ >= 0 && out_.bytes() > target_.window_bytes &&
                      std::min(nest_[across_].size, nest_.innermost().size) > kMostChannels);
  }

  Index tile_bytes() const {
    if (packs_) return std::min(kPlanarStageBytes, target_.window_bytes);
    const Index scale = streaming_ && across_ < 0 ? kStreamedTileScale : 1;
    return std::max(scale * target_.window_bytes, std::ssize(sources_) * kBytesPerSource);
  }

  void fill(const Tiling& tiling, const Tile& tile) const {
    Byte* const place = out_.data + tile.place.offset(kTo);
    if (!is_staged()) {
      for (const PlacedInput& source : sources_)
        take(source, tiling, tile, tile.nest, place, streaming_);
      return;
    }

    Nest inward = tile.nest, outward = tile.nest;
    Index stride = out_.itemsize;
    const int rank = nest_.rank();
    for (int step = 0; step < rank; ++step) {
      const int axis = (2 * rank - 1 - packs_ - step) % rank;  // planes come outermost
      inward[axis].strides[kTo] = outward[axis].strides[kFrom] = stride;
      stride *= tile.nest[axis].size;
      if (!packs_ && step == 0 && stride % (4 * kCacheLineBytes) == 0) stride += kCacheLineBytes;
    }
    Byte* const stage = thread_scratch(stride);
    for (const PlacedInput& source : sources_) take(source, tiling, tile, inward, stage, false);
    copy_block(*target_.copy, outward, out_.itemsize, place, stage, streaming_);
  }

  // Moves the part of `source` that lies in the tile, which is laid out at `to` as `layout` says.
  void take(const PlacedInput& source, const Tiling& tiling, const Tile& tile, const Nest& layout,
            Byte* to, bool streaming) const {
    Nest part;
    Byte* from = source.array.data;
    for (int axis = 0; axis < nest_.rank(); ++axis) {
      const int number = numbers_[axis];
      const Index tile_start = tiling.start(tile, axis), source_start = source.start[number];
      const Index begin = std::max(tile_start, source_start);
      const Index end =
          std::min(tile_start + layout[axis].size, source_start + source.array.shape[number]);
      if (begin >= end) return;
      part.push({end - begin, {layout[axis].strides[kTo], source.array.strides[number]}});
      to += (begin - tile_start) * layout[axis].strides[kTo];
      from += (begin - source_start) * source.array.strides[number];
    }
    if (!source.conversion)
      return copy_block(*target_.copy, part, out_.itemsize, to, from, streaming);
    part.sort_by(kTo);
    part.collapse();
    Byte* const operands[] = {to, from};
    const RowBlocks blocks(*source.conversion, part, operands, 1, streaming);
    blocks.compute(0, blocks.count());
  }

  const Target& target_;
  std::span<const PlacedInput> sources_;
  const Array& out_;
  bool streaming_;
  Nest nest_;
  int numbers_[kMaxRank];
  int across_ = -1;
  bool packs_;
};

bool is_dense(const Array& array) { return broadcast(&array, 1).is_dense(0, array.itemsize); }

// Whether the sources are whole dense planes, in order, of a dense output with a few channels.
bool are_planes(std::span<const PlacedInput> sources, const Array& out) {
  const Index channels = std::ssize(sources);
  if (channels < 2 || channels > kMostChannels || out.rank == 0 ||
      out.shape[out.rank - 1] != channels || out.size() < channels * kLeastRowElements)
    return false;
  for (Index channel = 0; const auto& [array, start, conversion] : sources) {
    if (conversion || start[out.rank - 1] != channel++ || array.shape[out.rank - 1] != 1 ||
        array.size() * channels != out.size() || !is_dense(array))
      return false;
  }
  return is_dense(out);
}

// Such planes need no stage.
Index pack_planes(const Target& target, std::span<const PlacedInput> sources, const Array& out) {
  const Index channels = std::ssize(sources), pixels = out.size() / channels;
  const Index windows = target.windows(2 * out.bytes(), pixels / kLeastRowElements);
  return parallel_ranges(target.threads, windows, pixels, [&](Index begin, Index end) {
    PlanePacking packing{
        {}, out.data + begin * channels * out.itemsize, channels, end - begin, out.itemsize};
    for (Index channel = 0; channel < channels; ++channel) {
      packing.planes[channel] = sources[channel].array.data + begin * out.itemsize;
    }
    target.copy->pack_planes(packing);
  });
}

}  // namespace

const Array& only_output(Arrays outputs) {
  require(outputs.size() == 1, "wrong operand count");
  const Index itemsize = outputs[0].itemsize;
  require(itemsize == 1 || itemsize == 2 || itemsize == 4 || itemsize == 8, "unknown item size");
  return outputs[0];
}

Index Assemble::run(Arrays inputs, Arrays outputs) const {
  const Array& out = only_output(outputs);
  require(inputs.size() <= blocks_.size(), "wrong operand count");
  Array fill{reinterpret_cast<Byte*>(const_cast<char*>(fill_.data())),
             std::ssize(fill_),
             out.rank,
             {},
             {}};

  std::vector<PlacedInput> sources;
  sources.reserve(blocks_.size());
  for (size_t index = 0; index < blocks_.size(); ++index) {
    const auto& [start, shape, conversion] = blocks_[index];
    require(std::ssize(start) == out.rank && std::ssize(shape) == out.rank,
            "a block has the wrong rank");
    std::copy(shape.begin(), shape.end(), fill.shape);
    const Array& array = index < inputs.size() ? inputs[index] : fill;
    require(array.itemsize == out.itemsize && array.rank == out.rank,
            "an input has the wrong type or rank");
    require(!conversion ||
                (conversion->operand_count() == 2 && conversion->itemsize(0) == out.itemsize &&
                 conversion->itemsize(1) == out.itemsize),
            "a conversion has the wrong type");
    for (int axis = 0; axis < out.rank; ++axis) {
      require(array.shape[axis] == shape[axis], "an input has the wrong shape");
      require(start[axis] >= 0 && start[axis] <= out.shape[axis] - shape[axis],
              "a block lies outside the output");
    }
    if (array.size() > 0)
      sources.push_back({array, start.data(), conversion ? &*conversion : nullptr});
  }
  if (sources.empty()) return 1;
  if (are_planes(sources, out)) return pack_planes(target_, sources, out);
  return Mover(target_, sources, out).run();
}

StridedCopy::StridedCopy(const Target& target, Indices axes, Indices starts, Indices steps)
    : target_(target),
      axes_(std::move(axes)),
      starts_(std::move(starts)),
      steps_(std::move(steps)) {
  require(
      axes_.size() <= kMaxRank && starts_.size() == axes_.size() && steps_.size() == axes_.size(),
      "there must be a start and a step per axis");
  std::bitset<kMaxRank> seen;
  for (const Index axis : axes_) {
    require(axis >= 0 && axis < std::ssize(axes_) && !seen[axis], "the axes are no permutation");
    seen[axis] = true;
  }
}

Index StridedCopy::run(Arrays inputs, Arrays outputs) const {
  const Array& out = only_output(outputs);
  require(inputs.size() == 1, "wrong operand count");
  const Array& x = inputs[0];
  require(x.itemsize == out.itemsize, "the input has the wrong type");
  require(x.rank == out.rank && x.rank == std::ssize(axes_), "an operand has the wrong rank");
  if (out.size() == 0) return 1;

  constexpr Index kOrigin[kMaxRank] = {};
  PlacedInput source{out, kOrigin, nullptr};
  source.array.data = x.data;
  for (int axis = 0; axis < out.rank; ++axis) {
    const Index length = x.shape[axes_[axis]], start = starts_[axis], step = steps_[axis];
    const Index ahead = step < 0 ? start : length - 1 - start;
    require(
        start >= 0 && start < length && step != 0 && out.shape[axis] - 1 <= ahead / std::abs(step),
        "the copy leaves its input");
    source.array.data += start * x.strides[axes_[axis]];
    source.array.strides[axis] = step * x.strides[axes_[axis]];
  }
  return Mover(target_, {&source, 1}, out).run();
}

}  // namespace transom
