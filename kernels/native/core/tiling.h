// Cutting a nest into boxes.
#pragma once

#include <algorithm>

#include "core/checkpoint.h"
#include "core/nest.h"

namespace transom {

// The size of a full tile along each axis.
struct Extents {
  Index of[kMaxRank];
};

// An axis that is to get `least` elements before the others get any.
struct Favoured {
  int axis = -1;
  Index least = 1;
};

// A box of up to `room` elements, grown from the innermost axis outwards.
Extents fill_extents(const Nest& nest, Index room, Favoured favoured = {});

// A box of up to `room` elements that lies along the innermost axis.
inline Extents row_extents(const Nest& nest, Index room) {
  return fill_extents(nest, std::min(room, nest.innermost().size));
}

// An outer axis along which `operand` is dense although it is not along the innermost, or -1.
int find_transposed_axis(const Nest& nest, int operand, Index itemsize);

struct Tile {
  // The whole nest's axes, with the tile's sizes.
  Nest nest;
  // Its place in the grid of tiles, and the offsets of its first element.
  Cursor place;
  // A bit for each axis on which the edge of the whole cuts it short.
  unsigned clipped = 0;
};

// The tiles of a nest that has elements, in the nest's order.
class Tiling {
 public:
  Tiling(const Nest& whole, const Extents& extents);

  Index count() const { return grid_.size(); }
  Index start(const Tile& tile, int axis) const {
    return tile.place.index(axis) * extents_.of[axis];
  }

  template <class Body>
  void for_each(Index begin, Index end, const Body& body) const {
    Tile tile{whole_, Cursor(grid_, begin)};
    for (Index index = begin; index < end; ++index, tile.place.advance()) {
      if (index % 16 == 15) checkpoint();
      tile.clipped = 0;
      for (int axis = 0; axis < whole_.rank(); ++axis) {
        const Index left = whole_[axis].size - start(tile, axis);
        tile.nest[axis].size = std::min(left, extents_.of[axis]);
        tile.clipped |= unsigned{left < extents_.of[axis]} << axis;
      }
      body(static_cast<const Tile&>(tile));
    }
  }

 private:
  const Nest& whole_;
  Extents extents_;
  Nest grid_;
};

}  // namespace transom
