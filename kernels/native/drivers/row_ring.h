// The row-ring driver, for kernels that make each pixel of its neighbourhood in [..., H, W, C]
// images. See ops/vision/filters.py.
//
// It cuts images into tiles whose rows stay in the cache, and sees to threads, strides and borders.
// A kernel reads each row of a tile once, keeps what it makes of the last few in a ring, and writes
// each row of results.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "core/target.h"
#include "drivers/bordered_image.h"
#include "ops/filter_loops.h"

namespace transom {

// Output i reads `size` cells from `i * stride - before` on.
struct Halo {
  Index size, before, stride;
};

struct Neighbourhood {
  Halo rows, columns;
  Border border;
  u32 border_bits;
};

// What a kernel asks of its tiles.
struct TileNeeds {
  // For each element of a row: the bytes that it takes from a tile, and its work, as
  // `Target::windows` counts that.
  Index bytes, work;
  // Applied to each row that is read, and to each row of results, unless they are null.
  const ConvertLoop *on_read = nullptr, *on_write = nullptr;
};

// The last few rows, by their numbers.
class RowRing {
 public:
  RowRing(Byte* first, Index rows, Index pitch);

  // This row and those that follow it.
  Byte* const* from(Index row) const { return rows_.data() + row % (rows_.size() / 2); }
  Byte* operator[](Index row) const { return *from(row); }

 private:
  std::vector<Byte*> rows_;
};

class RowTile;
using TileBody = std::function<void(RowTile&)>;

// Rows are numbered from the first that the tile reads. A row of results has one for every column,
// even under a stride.
class RowTile {
 public:
  struct Place {
    Index image, row, rows, column, columns;
  };
  RowTile(const Target& target, const Neighbourhood& window, const TileNeeds& needs,
          const ImagePair& images, const Place& place, Byte* scratch);
  static Index scratch_bytes(const Neighbourhood& window, const TileNeeds& needs, Index channels,
                             Index columns);

  void run(const TileBody& body);

  Index rows() const { return place_.rows; }
  Index channels() const { return images_.x.channels(); }
  Index pixels() const { return pixels_; }
  // The elements of a row of results and of one that is read. Short rows are filled up with junk.
  Index results() const { return std::max(pixels_ * channels(), kLeastFilterElements); }
  Index inputs() const { return results() + (window_.columns.size - 1) * channels(); }

  // Memory for rows with so many bytes for each input. It holds anything.
  Index pitch(Index bytes) const { return bytes * unit_; }
  Byte* take(Index bytes) { return std::exchange(free_, free_ + pitch(bytes)); }
  RowRing take_ring(Index rows, Index bytes) { return {take(rows * bytes), rows, pitch(bytes)}; }

  void read(Index row, Byte* to) const;
  // The row where it lies in the image, if that will do, and otherwise read into `room`. It then
  // has junk for a border, and `run` computes the results at its ends again.
  const Byte* fetch(Index row, Byte* room);
  // Where an output row's results go, until `commit`. Two may be open at once, and those past the
  // tile's last are dropped.
  Byte* open(Index output) const;
  void commit(Index output) const;

  // Calls `enter(row)` for each row that is needed, and `compute(first, to)` for each output as
  // soon as its window, from row `first` on, has entered.
  template <class Enter, class Compute>
  void sweep(const Enter& enter, const Compute& compute) const {
    for (Index output = 0, row = 0; output < rows(); ++output) {
      const Index first = output * window_.rows.stride;
      for (row = std::max(row, first); row < first + window_.rows.size; ++row) enter(row);
      compute(first, open(output));
      commit(output);
    }
  }

 private:
  void mend(const TileBody& body, Index begin, Index end) const;
  Index first_row() const { return place_.row * window_.rows.stride - window_.rows.before; }
  Index first_column() const {
    return place_.column * window_.columns.stride - window_.columns.before;
  }
  Byte* out_row(Index output) const {
    return images_.out.at(place_.image, place_.row + output, place_.column);
  }

  const Target& target_;
  const Neighbourhood& window_;
  const TileNeeds& needs_;
  const ImagePair& images_;
  const Place place_;
  const Index pixels_, unit_;
  // Whether a row of results can go straight into the output.
  const bool is_direct_;
  // Whether what lies just past either end of an inner row is another row.
  const bool can_lend_;
  bool has_lent_ = false;
  const BorderedImage bordered_;
  Byte* free_;
  Byte *const spare_, *const staged_[2];
};

// A place in a window: its row, and the bytes along that.
struct Cell {
  Index row, offset;
};

// The rows that a tile has fetched for its current window.
class WindowRows {
 public:
  WindowRows(RowTile& tile, Index height, Index itemsize, std::vector<Cell> cells)
      : tile_(tile),
        room_(tile.take_ring(height, itemsize)),
        cells_(std::move(cells)),
        places_(cells_.size()) {}

  void enter(Index row) { rows_[row % kMostRows] = tile_.fetch(row, room_[row]); }

  // Where the cells are, for the window that starts at this row.
  Rows locate(Index first) {
    for (size_t at = 0; at < cells_.size(); ++at)
      places_[at] = rows_[(first + cells_[at].row) % kMostRows] + cells_[at].offset;
    return places_.data();
  }

 private:
  static constexpr size_t kMostRows = 256;

  RowTile& tile_;
  const RowRing room_;
  const std::vector<Cell> cells_;
  std::vector<const Byte*> places_;
  const Byte* rows_[kMostRows];
};

// Calls `body` for each tile of x and out, and returns how many windows that took.
Index for_each_tile(const Target& target, const Neighbourhood& window, const TileNeeds& needs,
                    const Array& x, const Array& out, const TileBody& body);

// A window's cells as a few spans, each of which is a few of the next shorter.
//
// Level 0 is a row that was read. An element of each further level folds `radix` of the level
// before, a span apart. So a fold of K cells takes time by the logarithm of K.
struct Ladder {
  static constexpr Index kMostRadix = 16;
  Index radix, levels;

  static Ladder reaching(Index cells, Index radix);
  Index span(Index level) const { return level ? radix * span(level - 1) : 1; }

  // Makes the levels that follow a row in memory, with `fold(rows, taps, count, to)`.
  template <class Fold>
  void climb(const RowTile& tile, Byte* first, Index itemsize, const Fold& fold) const {
    for (Index level = 1; level < levels; ++level, first += tile.pitch(itemsize)) {
      const Byte* rungs[kMostRadix];
      for (Index rung = 0; rung < radix; ++rung)
        rungs[rung] = first + rung * span(level - 1) * tile.channels() * itemsize;
      fold(rungs, radix, tile.inputs() - (span(level) - 1) * tile.channels(),
           first + tile.pitch(itemsize));
    }
  }
};

}  // namespace transom
