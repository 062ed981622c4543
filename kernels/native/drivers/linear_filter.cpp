// Every filter is one or two weighted sums of rows: those of the ring, or one row at several
// offsets. Bytes are summed in the narrowest lanes that the weights allow.

#include "drivers/linear_filter.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "core/unaligned.h"

namespace transom {
namespace {

using Weights = std::vector<f64>;

// Up to here one pass is quicker than two, as for a first derivative of size 3.
constexpr Index kMostUnseparatedCells = 6;

Index count_nonzero(const Weights& weights) {
  return weights.size() - std::ranges::count(weights, 0);
}

// Of the sums of bytes, or of other such sums.
struct Range {
  f64 low = 0, high = UINT8_MAX;

  Range weighted(const Weights& weights) const {
    Range sum{0, 0};
    for (const f64 weight : weights) {
      sum.low += weight * (weight < 0 ? high : low);
      sum.high += weight * (weight < 0 ? low : high);
    }
    return sum;
  }

  // Whether 16 bits hold the sums and each step of their division, and s16 the results.
  bool fits_16_bits(const Division& division) const {
    if (division.rounding == Ending::kReciprocal || division.divisor > INT16_MAX) return false;
    const bool is_unsigned = low >= 0 && division.divisor > 1;
    return low >= INT16_MIN && high + division.bias <= (is_unsigned ? 2 * INT16_MAX : INT16_MAX);
  }
};

Ending ending_for(Type total, Type out, const Division& division, bool is_signed) {
  const u32 divisor = division.divisor;
  Ending ending{out, division.bias, divisor > 1 ? division.rounding : Ending::kNone, is_signed,
                divisor};
  ending.shift = std::bit_width(divisor - 1);
  ending.magic = (((u64{1} << ending.shift) - divisor) << 8 * size_of(total)) / divisor + 1;
  if (ending.rounding == Ending::kFloor && std::has_single_bit(divisor))
    ending.rounding = Ending::kShift;
  return ending;
}

// A weighted sum of some of a list of rows.
class Sum {
 public:
  Sum(const Target& target, Type in, Type total, const Weights& weights, const Ending& ending)
      : loop_(target.find<WeighLoop>("weigh", {in, total})), in_(in), ending_(ending) {
    for (Index cell = 0; cell < std::ssize(weights); ++cell) {
      // Even a weight of 0 counts, if a pixel can be infinite.
      if (in == Type::F32) {
        push(cell, std::bit_cast<u32>(static_cast<f32>(weights[cell])));
        continue;
      }
      for (s64 left = weights[cell]; left != 0;) {
        const s64 part = in == Type::U8 ? std::clamp<s64>(left, -64, 64) : left;
        push(cell, part);
        left -= part;
      }
    }
    if (size_of(total) > size_of(in) && cells_.size() % 2) push(cells_.back(), 0);
  }

  // Of the weights that count, if those fill rows of this width and lie `step` bytes apart.
  std::vector<Cell> cells(Index width, Index step) const {
    std::vector<Cell> cells;
    for (const Index cell : cells_) cells.push_back({cell / width, cell % width * step});
    return cells;
  }

  // It takes a row for each of its cells, or of the first few.
  void run(Rows rows, Index count, Byte* to) const { run(rows, cells_.size(), count, to); }
  void run(Rows rows, Index taps, Index count, Byte* to) const {
    loop_.run(rows, weights_.data(), taps, ending_, count, to);
  }

  Index work() const { return 1 + cells_.size() * size_of(in_) / 2; }

 private:
  void push(Index cell, u32 bits) {
    cells_.push_back(cell);
    for (Index byte = 0; byte < size_of(in_); ++byte) weights_.push_back(bits >> 8 * byte);
  }

  const WeighLoop& loop_;
  Type in_;
  Ending ending_;
  std::vector<u32> cells_;
  std::vector<Byte> weights_;
};

// Converts a row if its type is not the one that is wanted. Bytes are alike as u16 and s16.
const ConvertLoop* conversion(const Target& target, Type from, Type to) {
  return from == to
             ? nullptr
             : &target.find<ConvertLoop>("convert", {from, to == Type::S16 ? Type::U16 : to});
}

// No loop widens its results, so the tile does that.
const ConvertLoop* widening(const Target& target, Type total, Type out) {
  return size_of(out) > size_of(total) ? conversion(target, Type::S16, out) : nullptr;
}

// The spans that make up a row of a window, longest first.
std::vector<const Byte*> spans_of(const Ladder& ladder, const RowTile& tile, const Byte* levels,
                                  Index itemsize, Index width) {
  std::vector<const Byte*> spans;
  for (Index level = ladder.levels - 1, done = 0; level >= 0; --level) {
    for (const Index span = ladder.span(level); done + span <= width; done += span)
      spans.push_back(levels + (tile.pitch(level) + done * tile.channels()) * itemsize);
  }
  return spans;
}

Weights values_of(const Array& array, Type type) {
  Weights values;
  for (Index row = 0; row < array.shape[0]; ++row) {
    for (Index column = 0; column < array.shape[1]; ++column) {
      const Byte* const place = array.data + row * array.strides[0] + column * array.strides[1];
      values.push_back(type == Type::F32   ? f64{value_at<f32>(place)}
                       : type == Type::S32 ? value_at<s32>(place)
                                           : value_at<s16>(place));
    }
  }
  return values;
}

}  // namespace

LinearFilter::LinearFilter(const Target& target, const Neighbourhood& window, Type x, Type weights,
                           Type out, Division division, Weights down, Weights across, bool slides,
                           Index group_down, Index group_across)
    : target_(target),
      window_(window),
      x_(x),
      weights_(weights),
      out_(out),
      division_(division),
      down_(std::move(down)),
      across_(std::move(across)),
      slides_(slides),
      group_down_(group_down),
      group_across_(group_across) {
  require(std::min(group_down, group_across) > 0 && group_across <= Ladder::kMostRadix &&
              group_down <= window.rows.size,
          "no such groups");
  require(division.divisor > 0 && division.divisor <= INT32_MAX, "no such divisor");
  require(down_.empty() ||
              (std::ssize(down_) == window.rows.size && std::ssize(across_) == window.columns.size),
          "the taps do not fill the window");
}

Index LinearFilter::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == (down_.empty() ? 2 : 1) && outputs.size() == 1, "wrong operand count");
  const Array &x = inputs[0], &out = outputs[0];
  require(x.itemsize == size_of(x_) && out.itemsize == size_of(out_), "wrong operand type");
  if (down_.empty()) {
    const Array& weights = inputs[1];
    require(weights.rank == 2 && weights.shape[0] == window_.rows.size &&
                weights.shape[1] == window_.columns.size && weights.itemsize == size_of(weights_),
            "the weights do not fill the window");
    return run_whole(x, values_of(weights, weights_), out);
  }
  if (slides_) return run_box(x, out);
  if (group_down_ * group_across_ > 1) return run_grouped(x, out);
  if (sums_floats() || count_nonzero(down_) * count_nonzero(across_) > kMostUnseparatedCells)
    return run_separable(x, out);
  Weights products;
  for (const f64 down : down_)
    for (const f64 across : across_) products.push_back(down * across);
  return run_whole(x, products, out);
}

Index LinearFilter::run_whole(const Array& x, const Weights& weights, const Array& out) const {
  const Index height = window_.rows.size, width = window_.columns.size;
  const Range range = Range().weighted(weights);
  const auto is_short = [](f64 weight) { return std::abs(weight) <= INT16_MAX; };
  Type in = sums_floats() ? Type::F32 : Type::U32, total = in;
  if (x_ == Type::U8 && !sums_floats() && range.fits_16_bits(division_)) {
    in = Type::U8, total = Type::U16;
  } else if (x_ == Type::U8 && !sums_floats() && std::ranges::all_of(weights, is_short)) {
    in = Type::S16;
  }
  note_path(total == Type::U16 ? "16-bit sums" : in == Type::S16 ? "16-bit products" : "32 bits");
  const bool is_signed = total != Type::U16 || range.low < 0;
  const Sum sum(target_, in, total, weights, ending_for(total, out_, division_, is_signed));

  const TileNeeds needs{height * size_of(in), 2 + sum.work(), conversion(target_, x_, in),
                        widening(target_, total, out_)};
  return for_each_tile(target_, window_, needs, x, out, [&](RowTile& tile) {
    WindowRows rows(tile, height, size_of(in), sum.cells(width, tile.channels() * size_of(in)));
    tile.sweep([&](Index row) { rows.enter(row); },
               [&](Index first, Byte* to) { sum.run(rows.locate(first), tile.results(), to); });
  });
}

Index LinearFilter::run_separable(const Array& x, const Array& out) const {
  // The types of the ring, of the sums down its columns, and of the sums across those.
  Type in = sums_floats() ? Type::F32 : Type::U32, middle = in, total = in;
  u32 offset = 0;
  if (x_ == Type::U8) {
    const Range range = Range().weighted(down_);
    require(range.high - range.low <= UINT16_MAX, "the taps are too large");
    const bool is_narrow = range.weighted(across_).fits_16_bits(division_);
    in = Type::U8, middle = is_narrow ? Type::U16 : Type::S16, total = is_narrow ? middle : total;
    if (!is_narrow) offset = INT16_MIN - static_cast<s32>(range.low);  // makes them fit s16
  }
  note_path(total == Type::U16 ? "16-bit sums" : in == Type::U8 ? "16-bit products" : "32 bits");
  const Type column_total = in == Type::U8 ? Type::U16 : in;
  Ending ending = ending_for(total, out_, division_, true);
  if (offset)
    ending.start -= offset * static_cast<s32>(std::reduce(across_.begin(), across_.end()));
  const Sum down(target_, in, column_total, down_, {column_total, offset});
  const Sum across(target_, middle, total, across_, ending);

  const TileNeeds needs{window_.rows.size * size_of(in) + size_of(middle),
                        2 + down.work() + across.work(), conversion(target_, x_, in),
                        widening(target_, total, out_)};
  return for_each_tile(target_, window_, needs, x, out, [&](RowTile& tile) {
    WindowRows rows(tile, window_.rows.size, size_of(in), down.cells(1, 0));
    Byte* const sums = tile.take(size_of(middle));
    std::vector<const Byte*> columns;
    for (const Cell cell : across.cells(window_.columns.size, tile.channels() * size_of(middle)))
      columns.push_back(sums + cell.offset);
    tile.sweep([&](Index row) { rows.enter(row); },
               [&](Index first, Byte* to) {
                 down.run(rows.locate(first), tile.inputs(), sums);
                 across.run(columns.data(), tile.results(), to);
               });
  });
}

// Each row is summed across by a ladder. A running sum then adds it, and later takes it off again.
Index LinearFilter::run_box(const Array& x, const Array& out) const {
  const Index height = window_.rows.size, width = window_.columns.size;
  require(window_.rows.stride <= height, "running sums need windows that overlap");
  const Range range = Range().weighted(down_).weighted(across_);
  const Type in = x_ == Type::U8 ? Type::U16 : Type::U32;
  const Type total = x_ == Type::U8 && range.fits_16_bits(division_) ? Type::U16 : Type::U32;
  const Index itemsize = size_of(in);
  note_path("running sums");
  const Ladder ladder = Ladder::reaching(width, 6);
  const SlideLoop& slide = target_.find<SlideLoop>("slide", {in, total});
  const Sum ones(target_, in, in, Weights(width, 1), {in});
  const auto add = [&](Rows rows, Index taps, Index count, Byte* to) {
    ones.run(rows, taps, count, to);
  };
  const Ending ending = ending_for(total, out_, division_, false);

  const TileNeeds needs{(ladder.levels + height + 1) * itemsize + 3 * size_of(total), 8 * itemsize,
                        conversion(target_, x_, in)};
  return for_each_tile(target_, window_, needs, x, out, [&](RowTile& tile) {
    Byte* const levels = tile.take(ladder.levels * itemsize);
    const RowRing ring = tile.take_ring(height + 1, itemsize),
                  sums = tile.take_ring(2, size_of(total));
    Byte* const dropped = tile.take(size_of(total));
    const std::vector<const Byte*> parts = spans_of(ladder, tile, levels, itemsize, width);
    // Until the window is full, a row of zeros leaves it.
    std::memset(ring[height], 0, tile.pitch(itemsize));
    for (Index at = 0; at < tile.results(); ++at)
      std::memcpy(sums[0] + at * size_of(total), &ending.start, size_of(total));

    const auto advance = [&](Index row, Byte* to) {
      slide.run(sums[row], ring[row], ring[std::max<Index>(row + 1, height)], sums[row + 1], ending,
                tile.results(), to);
    };
    tile.sweep(
        [&](Index row) {
          tile.read(row, levels);
          ladder.climb(tile, levels, itemsize, add);
          add(parts.data(), parts.size(), tile.results(), ring[row]);
          const Index first = row + 1 - height;
          if (first < 0 || first % window_.rows.stride) advance(row, dropped);
        },
        [&](Index first, Byte* to) { advance(first + height - 1, to); });
  });
}

// Floats cannot be taken off a sum again. Windows share the sums of their groups instead.
Index LinearFilter::run_grouped(const Array& x, const Array& out) const {
  require(x_ == Type::F32 && out_ == Type::F32, "only floats are summed in groups");
  note_path("groups");
  const Index height = window_.rows.size, width = window_.columns.size, group = group_down_;
  const Ladder ladder{group_across_, group_across_ > 1 ? 2 : 1};
  const Sum ones(target_, x_, x_, Weights(height + width, 1), {x_});
  const Sum mean(target_, x_, x_, across_, ending_for(x_, out_, division_, true));
  const auto add = [&](Rows rows, Index taps, Index count, Byte* to) {
    ones.run(rows, taps, count, to);
  };
  constexpr Index kItem = sizeof(f32);

  const TileNeeds needs{(group + height + ladder.levels) * kItem,
                        4 * kItem * (group + group_across_)};
  return for_each_tile(target_, window_, needs, x, out, [&](RowTile& tile) {
    const RowRing latest = tile.take_ring(group, kItem), groups = tile.take_ring(height, kItem);
    Byte* const levels = tile.take(ladder.levels * kItem);
    const std::vector<const Byte*> spans = spans_of(ladder, tile, levels, kItem, width);
    std::vector<const Byte*> terms;
    tile.sweep(
        [&](Index row) {
          tile.read(row, latest[row]);
          if (const Index first = row + 1 - group; first >= 0)
            add(latest.from(first), group, tile.inputs(), groups[first]);
        },
        [&](Index first, Byte* to) {
          terms.clear();
          Index done = 0;
          for (; done + group <= height; done += group) terms.push_back(groups[first + done]);
          for (; done < height; ++done) terms.push_back(latest[first + done]);
          add(terms.data(), terms.size(), tile.inputs(), levels);
          ladder.climb(tile, levels, kItem, add);
          mean.run(spans.data(), spans.size(), tile.results(), to);
        });
  });
}

}  // namespace transom
