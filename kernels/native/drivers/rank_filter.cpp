// Floats are ranked as unsigned integers in the same order, so all loops are of those.

#include "drivers/rank_filter.h"

#include <array>
#include <cstring>

namespace transom {
namespace {

constexpr Index kRadix = 4;
// Up to here, folding all rows of a window beats keeping partial folds.
constexpr Index kMostFoldedRows = 7;
// Up to so many cells for each byte of a vector, counting them beats keeping histograms.
constexpr f64 kMostCellsPerLane = 1.5;

// Neighbouring cells of a window's row.
struct Run {
  Index row, column, length;
};

std::vector<Run> runs_of(const Array& mask) {
  std::vector<Run> runs;
  for (Index row = 0; row < mask.shape[0]; ++row) {
    for (Index column = 0, length = 0; column < mask.shape[1]; ++column) {
      length = mask.data[row * mask.strides[0] + column * mask.strides[1]] ? length + 1 : 0;
      if (length == 1) runs.push_back({row, column, 0});
      if (length) runs.back().length = length;
    }
  }
  return runs;
}

void locate(const std::vector<Cell>& cells, Rows rows, std::vector<const Byte*>& places) {
  places.resize(cells.size());
  std::ranges::transform(cells, places.begin(),
                         [&](Cell cell) { return rows[cell.row] + cell.offset; });
}

}  // namespace

class RankFilter::Job {
 public:
  Job(const RankFilter& filter, const Array& x, const Array* mask, const Array& out)
      : filter_(filter),
        target_(filter.target_),
        x_(x),
        out_(out),
        height_(filter.window_.rows.size),
        width_(filter.window_.columns.size),
        type_(filter.type_ == Type::F32 ? Type::U32 : filter.type_) {
    if (mask) runs_ = runs_of(*mask);
    for (Index row = 0; row < height_ && !mask; ++row) runs_.push_back({row, 0, width_});
    for (const Run& run : runs_) cells_ += run.length;
    if (filter.type_ == Type::F32) {
      on_read_ = &target_.find<ConvertLoop>(filter.op_ == "min" ? "key_nan_first" : "key_nan_last");
      on_write_ = &target_.find<ConvertLoop>("unkey");
    }
  }

  Index run() {
    const bool is_full = cells_ == height_ * width_, is_bytes = type_ == Type::U8;
    if (cells_ == 0) return fill();
    if (filter_.op_ != "median") return is_full ? fold_rectangle() : fold_runs();
    if (is_full && height_ == width_ && (width_ == 3 || width_ == 5 || (width_ == 7 && is_bytes)))
      return sort();
    if (is_full && is_bytes && cells_ > kMostCellsPerLane * vector_bytes())
      return keep_histograms();
    return count();
  }

 private:
  Index itemsize() const { return size_of(type_); }
  Index vector_bytes() const {
    const Isa isa = target_.isa;
    return isa == Isa::scalar ? 1 : isa == Isa::avx2 ? 32 : isa >= Isa::neon ? 16 : 64;
  }

  Index tiles(const char* path, Index bytes, Index work, const TileBody& body) const {
    note_path(path);
    return for_each_tile(target_, filter_.window_, {bytes, work, on_read_, on_write_}, x_, out_,
                         body);
  }

  Index fill() {
    on_write_ = nullptr;
    return tiles("empty mask", 1, 1, [&](RowTile& tile) {
      tile.sweep([](Index) {},
                 [&](Index, Byte* to) {
                   for (Index at = 0; at < tile.results(); ++at)
                     std::memcpy(to + at * itemsize(), &filter_.empty_bits_, itemsize());
                 });
    });
  }

  // A minimum or maximum may take a cell twice, so spans of one level cover a run.
  void cover(const RowTile& tile, const Ladder& ladder, const Run& run,
             std::vector<Cell>& cells) const {
    Index level = ladder.levels - 1;
    while (ladder.span(level) > run.length) --level;
    for (Index done = 0, span = ladder.span(level); done < run.length; done += span) {
      const Index column = run.column + std::min(done, run.length - span);
      cells.push_back({run.row, (tile.pitch(level) + column * tile.channels()) * itemsize()});
    }
  }

  // Each row is folded across. Then, after van Herk, Gil and Werman, the rows come in blocks as
  // tall as the window, which is the end of one block and the start of the next.
  Index fold_rectangle() const {
    const RankLoop& loop = target_.find<RankLoop>(filter_.op_, {type_});
    const Ladder ladder = Ladder::reaching(width_, kRadix);
    const Index rows = ladder.levels + height_ + 1;
    return tiles("rectangle", rows * itemsize(), 8 * itemsize(), [&](RowTile& tile) {
      Byte* const levels = tile.take(ladder.levels * itemsize());
      Byte* const start = tile.take(itemsize());
      const RowRing ring = tile.take_ring(height_, itemsize());
      std::vector<Cell> cells;
      std::vector<const Byte*> parts;
      cover(tile, ladder, runs_[0], cells);
      const auto fold = [&](Rows from, Index taps, Index count, Byte* to) {
        loop.run(from, taps, 0, count, to);
      };
      const auto join = [&](const Byte* a, const Byte* b, Byte* to) {
        fold(std::array{a, b}.data(), 2, tile.results(), to);
      };
      const auto enter = [&](Index row) {
        const Byte* first = levels;
        if (ladder.levels == 1) {
          first = tile.fetch(row, levels);
        } else {
          tile.read(row, levels);
        }
        ladder.climb(tile, levels, itemsize(), fold);
        locate(cells, &first, parts);
        fold(parts.data(), parts.size(), tile.results(), ring[row]);
      };
      tile.sweep(enter, [&](Index first, Byte* to) {
        Byte* const* const window = ring.from(first);
        if (height_ <= kMostFoldedRows) return fold(window, height_, tile.results(), to);
        const Byte* const last = window[height_ - 1];
        const Index place = first % height_;
        if (place == 0) {
          for (Index row = height_ - 2; row > 0; --row)
            join(window[row], window[row + 1], window[row]);
          return join(window[0], window[1], to);
        }
        join(place == 1 ? last : start, last, start);
        join(window[0], start, to);
      });
    });
  }

  // The ring keeps the ladder of each row, so a run costs a few loads whatever its length.
  Index fold_runs() const {
    const RankLoop& loop = target_.find<RankLoop>(filter_.op_, {type_});
    const Ladder ladder =
        Ladder::reaching(std::ranges::max(runs_, {}, &Run::length).length, kRadix);
    const Index bytes = ladder.levels * itemsize();
    return tiles("runs", height_ * bytes, (4 + runs_.size()) * itemsize(), [&](RowTile& tile) {
      const RowRing ring = tile.take_ring(height_, bytes);
      std::vector<Cell> cells;
      std::vector<const Byte*> places;
      for (const Run& run : runs_) cover(tile, ladder, run, cells);
      const auto fold = [&](Rows from, Index taps, Index count, Byte* to) {
        loop.run(from, taps, 0, count, to);
      };
      tile.sweep(
          [&](Index row) {
            tile.read(row, ring[row]);
            ladder.climb(tile, ring[row], itemsize(), fold);
          },
          [&](Index first, Byte* to) {
            locate(cells, ring.from(first), places);
            fold(places.data(), places.size(), tile.results(), to);
          });
    });
  }

  Index sort() const {
    const char name[] = {static_cast<char>('0' + width_), 'x', static_cast<char>('0' + width_), 0};
    const NetworkLoops& loops = target_.find<NetworkLoops>(name, {type_});
    const Index bytes = ((height_ + 1) * width_ + 1) * itemsize();
    return tiles("network", bytes, cells_ * itemsize(), [&](RowTile& tile) {
      Byte* const line = tile.take(itemsize());
      const RowRing ring = tile.take_ring(height_ + 1, width_ * itemsize());
      const Index step = tile.channels() * itemsize(), pitch = tile.pitch(itemsize());
      for (Index first = 0, row = 0; first < tile.rows(); first += 2) {
        for (; row <= first + height_; ++row) {
          loops.sort(tile.fetch(row, line), step, tile.results(), ring[row], pitch);
        }
        loops.select(ring.from(first), pitch, tile.results(), tile.open(first),
                     tile.open(first + 1));
        tile.commit(first);
        tile.commit(first + 1);
      }
    });
  }

  Index keep_histograms() const {
    const HistogramLoops& loops = target_.find<HistogramLoops>("median");
    constexpr Index kBins = HistogramLoops::kBins, kBytes = HistogramLoops::kPlanes * kBins;
    return tiles("histograms", kBytes + height_ + 1, 256, [&](RowTile& tile) {
      Byte* const planes = tile.take(kBytes);
      const RowRing ring = tile.take_ring(height_ + 1, 1);
      const Index pitch = tile.pitch(kBins), count = (tile.pixels() + width_ - 1) * tile.channels();
      std::memset(planes, 0, tile.pitch(kBytes));
      tile.sweep(
          [&](Index row) {
            tile.read(row, ring[row]);
            loops.update(planes, pitch, ring[row], row < height_ ? nullptr : ring[row + 1], count);
          },
          [&](Index, Byte* to) {
            loops.select(planes, pitch, tile.channels(), width_, cells_ / 2, tile.pixels(), to);
          });
    });
  }

  Index count() {
    const int bits = 8 * itemsize();
    if (type_ == Type::U8 && cells_ > UINT8_MAX) {  // a byte cannot count them
      type_ = Type::U16;
      on_read_ = &target_.find<ConvertLoop>("convert", {Type::U8, Type::U16});
      on_write_ = &target_.find<ConvertLoop>("convert", {Type::U16, Type::U8});
    }
    const RankLoop& loop = target_.find<RankLoop>("median", {type_});
    return tiles("counting", height_ * itemsize(), bits * cells_ * itemsize(), [&](RowTile& tile) {
      std::vector<Cell> cells;
      for (const Run& run : runs_) cover(tile, Ladder{kRadix, 1}, run, cells);
      WindowRows rows(tile, height_, itemsize(), std::move(cells));
      tile.sweep([&](Index row) { rows.enter(row); },
                 [&](Index first, Byte* to) {
                   loop.run(rows.locate(first), cells_, bits, tile.results(), to);
                 });
    });
  }

  const RankFilter& filter_;
  const Target& target_;
  const Array &x_, &out_;
  const Index height_, width_;
  // Of the loops.
  Type type_;
  const ConvertLoop *on_read_ = nullptr, *on_write_ = nullptr;
  std::vector<Run> runs_;
  Index cells_ = 0;
};

Index RankFilter::run(Arrays inputs, Arrays outputs) const {
  require((inputs.size() == 1 || inputs.size() == 2) && outputs.size() == 1, "wrong operand count");
  const Array &x = inputs[0],
              &out = outputs[0], *const mask = inputs.size() == 2 ? &inputs[1] : nullptr;
  require(x.itemsize == size_of(type_) && out.itemsize == x.itemsize, "wrong operand type");
  require(window_.rows.stride == 1 && window_.columns.stride == 1, "a rank filter has no stride");
  require(!mask || (mask->rank == 2 && mask->shape[0] == window_.rows.size &&
                    mask->shape[1] == window_.columns.size),
          "the mask does not fill the window");
  return Job(*this, x, mask, out).run();
}

}  // namespace transom
