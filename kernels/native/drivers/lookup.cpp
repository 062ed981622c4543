#include "drivers/lookup.h"

#include <cstring>
#include <numeric>

#include "core/pool.h"
#include "core/tiling.h"
#include "core/unaligned.h"
#include "drivers/copy.h"

namespace transom {
namespace {

constexpr Index kLevels = 256, kTileElements = 16 << 10;

enum LookupOperand { kOut, kX, kTables };

// The tables of a tile, whose elements take its columns in turn.
struct Tables {
  const Byte* first;
  Index columns, column_stride, entry_stride, last, offset;

  const Byte* entry(Index column, Index level) const {
    return first + column * column_stride +
           std::clamp<Index>(level + offset, 0, last) * entry_stride;
  }
};

// `Expanded` tables are dense, and have an entry for each of the 256 levels.
template <class X, class T, bool Expanded>
void read_entries(const Tables tables, const Byte* x, Byte* out, Index count) {
  for (Index column = 0; column < tables.columns; ++column) {
    const Byte* const dense = tables.first + column * kLevels * sizeof(T);
#pragma GCC unroll 4
    for (Index at = column; at < count; at += tables.columns) {
      const Index level = value_at<X>(x + at * sizeof(X));
      std::memcpy(out + at * sizeof(T),
                  Expanded ? dense + level * sizeof(T) : tables.entry(column, level), sizeof(T));
    }
  }
}

template <class X, bool Expanded = false>
auto entry_reader(Index itemsize) {
  return itemsize == 1   ? read_entries<X, u8, Expanded>
         : itemsize == 2 ? read_entries<X, u16, Expanded>
         : itemsize == 4 ? read_entries<X, u32, Expanded>
                         : read_entries<X, u64, Expanded>;
}

// A few tables for u8, in which no index needs clamping. They are kept from tile to tile.
class ExpandedTables {
 public:
  Tables of(const Tables& tables, Index itemsize) {
    if (tables.first != source_.first || tables.columns != source_.columns) {
      source_ = tables;
      const auto expand = entry_reader<u8>(itemsize);
      Byte levels[kLevels];
      std::iota(levels, levels + kLevels, 0);
      Tables one = tables;
      one.columns = 1;
      for (Index column = 0; column < tables.columns; ++column, one.first += one.column_stride) {
        expand(one, levels, entries_ + column * kLevels * itemsize, kLevels);
      }
    }
    return {entries_, tables.columns, 0, 0, 0, 0};
  }

 private:
  Tables source_{};
  Byte entries_[kMostChannels * kLevels * sizeof(u64)];
};

}  // namespace

Index Lookup::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 2 && outputs.size() == 1, "wrong operand count");
  Array arrays[] = {outputs[0], inputs[0], inputs[1]};
  const Array &out = arrays[kOut], &x = arrays[kX];
  Array& firsts = arrays[kTables];
  require(x.itemsize == size_of(type_) && firsts.itemsize == out.itemsize && firsts.rank > 0 &&
              firsts.shape[firsts.rank - 1] > 0,
          "an operand has the wrong type or shape");
  --firsts.rank;
  Nest nest = broadcast(arrays, 3);
  if (nest.size() == 0) return 1;
  nest.sort_by(kOut);
  nest.collapse();

  // Within a tile, the table may change only along the innermost axis.
  Extents extents = fill_extents(nest, kTileElements);
  for (int axis = 0; axis + 1 < nest.rank(); ++axis) {
    if (nest[axis].strides[kTables]) extents.of[axis] = 1;
  }
  const Tiling tiling(nest, extents);
  const auto read_each = type_ == Type::U8    ? entry_reader<u8>(out.itemsize)
                         : type_ == Type::U16 ? entry_reader<u16>(out.itemsize)
                                              : entry_reader<s16>(out.itemsize);
  const auto of_tiles = [&](Index begin, Index end) {
    Byte* const gathered = thread_scratch(kTileElements * (x.itemsize + out.itemsize));
    ExpandedTables expanded;
    tiling.for_each(begin, end, [&](const Tile& tile) {
      const Axis inner = tile.nest.innermost();
      const Tables tables{firsts.data + tile.place.offset(kTables),
                          inner.strides[kTables] ? inner.size : 1,
                          inner.strides[kTables],
                          firsts.strides[firsts.rank],
                          firsts.shape[firsts.rank] - 1,
                          offset_};
      const Byte* from = x.data + tile.place.offset(kX);
      if (!tile.nest.is_dense(kX, x.itemsize)) {
        gather(*target_.copy, tile.nest, kX, x.itemsize, gathered, from);
        from = gathered;
      }
      Byte* const to = out.data + tile.place.offset(kOut);
      Byte* const results =
          tile.nest.is_dense(kOut, out.itemsize) ? to : gathered + kTileElements * x.itemsize;

      const Index count = tile.nest.size(), pixels = count / tables.columns;
      if (x.itemsize > 1 || tables.columns > kMostChannels || pixels < kLevels) {
        read_each(tables, from, results, count);
      } else if (const Tables dense = expanded.of(tables, out.itemsize); out.itemsize > 1) {
        note_path("expanded tables");
        entry_reader<u8, true>(out.itemsize)(dense, from, results, count);
      } else {
        note_path("byte tables");
        loops_.look_up[tables.columns - 1](dense.first, from, results, pixels);
      }
      if (results != to) scatter(*target_.copy, tile.nest, kOut, out.itemsize, to, results);
    });
  };
  const Index windows = target_.windows(2 * (x.bytes() + out.bytes()), tiling.count());
  return parallel_ranges(target_.threads, windows, tiling.count(), of_tiles);
}

}  // namespace transom
