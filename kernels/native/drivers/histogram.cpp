#include "drivers/histogram.h"

#include <cmath>
#include <cstring>
#include <mutex>

#include "core/pool.h"
#include "core/tiling.h"
#include "core/unaligned.h"
#include "drivers/copy.h"

namespace transom {
namespace {

constexpr Index kLevels = 256, kTileElements = 16 << 10;

// Neighbours are often equal, and would wait for each other at one counter. So there are several
// sets, in a number that each count of channels up to `kMostChannels` divides.
class Counters {
 public:
  void clear() { std::memset(sets_, 0, sizeof sets_); }

  // The bytes start with a pixel's first channel.
  void add(const Byte* bytes, Index count) {
    Index at = 0;
    for (; at + kSets <= count; at += kSets) {
#pragma GCC unroll 12
      for (Index set = 0; set < kSets; ++set) ++sets_[set][bytes[at + set]];
    }
    for (; at < count; ++at) ++sets_[at % kSets][bytes[at]];
  }

  // Leaves each channel's counts in its first set.
  void fold(Index channels) {
    for (Index set = kSets - 1; set >= channels; --set) {
      u32 later[kLevels];  // a copy cannot overlap, so the loop is vectorised
      std::memcpy(later, sets_[set], sizeof later);
      for (Index level = 0; level < kLevels; ++level) sets_[set - channels][level] += later[level];
    }
  }

  u32 of(Index channel, Index level) const { return sets_[channel][level]; }

 private:
  static constexpr Index kSets = 12;
  // The gap keeps one level's counters from sharing their low address bits.
  u32 sets_[kSets][kLevels + 16];
};

Byte* plane_of(const Array& array, Index image, Index channel) {
  return array.data + image * array.strides[0] + channel * array.strides[1];
}

}  // namespace

Index Histogram::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1 && outputs.size() == 1, "wrong operand count");
  const Array &x = inputs[0], &out = outputs[0];
  require(x.rank == 4 && x.itemsize == 1 && out.rank == 3 && out.itemsize == sizeof(u32) &&
              out.shape[0] == x.shape[0] && out.shape[1] == x.shape[3] && out.shape[2] > 0,
          "an operand has the wrong type or shape");
  const Index images = x.shape[0], channels = x.shape[3], bins = out.shape[2];
  for (Index plane = 0; plane < images * channels; ++plane) {
    Byte* const counts = plane_of(out, plane / channels, plane % channels);
    for (Index bin = 0; bin < bins; ++bin)
      std::memset(counts + bin * out.strides[2], 0, sizeof(u32));
  }
  if (x.size() == 0) return 1;

  // Channels are counted together if they share cache lines. A group of them has a run of tiles.
  const Index together =
      std::abs(x.strides[3]) < kCacheLineBytes ? std::min<Index>(channels, kMostChannels) : 1;
  Nest pixels;
  for (int axis : {1, 2}) pixels.push({x.shape[axis], {x.strides[axis]}});
  pixels.sort_by(0);
  pixels.collapse();
  const Tiling tiling(pixels, fill_extents(pixels, kTileElements / together));
  const Index groups = divide_up(channels, together), tiles = tiling.count();
  Index places[kLevels];
  for (Index level = low_; level < high_; ++level) {
    places[level] = (level - low_) * bins / (high_ - low_) * out.strides[2];
  }

  std::mutex mutex;
  const auto of_tiles = [&](Index begin, Index end) {
    Counters counters;
    Byte* const gathered = thread_scratch(kTileElements);
    for (Index group = begin / tiles; group * tiles < end; ++group) {
      const Index image = group / groups, channel = group % groups * together;
      const Index own = std::min(together, channels - channel), skipped = group * tiles;
      counters.clear();
      tiling.for_each(std::max<Index>(begin - skipped, 0), std::min(end - skipped, tiles),
                      [&](const Tile& tile) {
                        Nest block = tile.nest;
                        block.push({own, {x.strides[3]}});
                        const Byte* from = x.data + image * x.strides[0] + channel * x.strides[3] +
                                           tile.place.offset(0);
                        const bool is_dense = block.is_dense(0, 1);
                        if (!is_dense) gather(*target_.copy, block, 0, 1, gathered, from);
                        counters.add(is_dense ? from : gathered, block.size());
                      });
      counters.fold(own);
      const std::scoped_lock lock(mutex);
      for (Index c = 0; c < own; ++c) {
        Byte* const counts = plane_of(out, image, channel + c);
        for (Index level = low_; level < high_; ++level) {
          const u32 total = value_at<u32>(counts + places[level]) + counters.of(c, level);
          std::memcpy(counts + places[level], &total, sizeof total);
        }
      }
    }
  };
  const Index total = images * groups * tiles;
  return parallel_ranges(target_.threads, target_.windows(8 * x.bytes(), total), total, of_tiles);
}

Index Equalize::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1 && outputs.size() == 1, "wrong operand count");
  const Array &counts = inputs[0], &tables = outputs[0];
  require(counts.rank == 3 && tables.rank == 3 && counts.itemsize == sizeof(u32) &&
              tables.itemsize == 1 && counts.shape[2] == kLevels &&
              std::equal(counts.shape, counts.shape + 3, tables.shape),
          "an operand has the wrong type or shape");
  const Index channels = counts.shape[1], planes = counts.shape[0] * channels;
  const auto of_planes = [&](Index begin, Index end) {
    for (Index plane = begin; plane < end; ++plane) {
      const Byte* const from = plane_of(counts, plane / channels, plane % channels);
      Byte* const to = plane_of(tables, plane / channels, plane % channels);
      u32 above[kLevels], total = 0, least = 0;
      for (Index level = 0; level < kLevels; ++level) {
        total += value_at<u32>(from + level * counts.strides[2]);
        least = least ? least : total;
        above[level] = total - least;
      }
      const f32 m = static_cast<f32>(total - least);
      for (Index level = 0; level < kLevels; ++level) {
        const f32 c = static_cast<f32>(above[level]);
        const f32 spread = is_acl_ ? std::round(c / m * 255) : std::rint(c * (255 / m));
        to[level * tables.strides[2]] = m > 0 ? static_cast<u8>(spread) : static_cast<u8>(level);
      }
    }
  };
  return parallel_ranges(target_.threads, target_.windows(8 * counts.bytes(), planes), planes,
                         of_planes);
}

}  // namespace transom
