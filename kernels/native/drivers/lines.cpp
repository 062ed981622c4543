#include "drivers/lines.h"

#include <algorithm>
#include <optional>

#include "core/pool.h"
#include "drivers/copy.h"

namespace transom {
namespace {

constexpr int kX = 0;
constexpr Index kTileBytes = 32 << 10;
constexpr Index kLongColumnsBytes = 4 << 10;
// Threads that share the rows of long columns get this much of each.
constexpr Index kLeastSharedBytes = 4 * kCacheLineBytes;

std::optional<Axis> only_axis(Nest nest) {
  nest.collapse();
  return nest.rank() <= 1 ? std::optional(nest.innermost()) : std::nullopt;
}

}  // namespace

// Gives each operand whose tile does not lie as a matrix a dense stand-in.
class Lines::Staging {
 public:
  Staging(const Lines& lines, const Tile& tile, bool as_columns, Matrix* matrices)
      : lines_(lines),
        tile_(tile),
        as_columns_(as_columns),
        across_(only_axis(tile.nest)),
        scratch_(staged_bytes()) {
    Byte* free = scratch_.data();
    for (int operand = 0; operand < lines.count_; ++operand) {
      if (lies_as_matrix(operand, &matrices[operand].pitch)) {
        matrices[operand].data = start(operand);
        continue;
      }
      const Index itemsize = lines.arrays_[operand]->itemsize;
      const Index columns = as_columns ? tile.nest.size() : lines.length(operand);
      const Index rows = as_columns ? lines.length(operand) : tile.nest.size();
      matrices[operand] = {stages_[operand] = free, padded(columns) * itemsize};
      free += round_up(rows * matrices[operand].pitch, kCacheLineBytes);
      if (operand >= lines.input_count_) continue;
      if (padded(columns) > columns) std::fill(stages_[operand], free, 0);
      copy(operand, kFrom, stages_[operand], start(operand));
    }
  }

  void store_outputs() const {
    for (int operand = lines_.input_count_; operand < lines_.count_; ++operand) {
      if (stages_[operand]) copy(operand, kTo, start(operand), stages_[operand]);
    }
  }

 private:
  Index padded(Index columns) const {
    return as_columns_ ? std::max(columns, kLeastRowElements) : columns;
  }
  Byte* start(int operand) const {
    return lines_.arrays_[operand]->data + tile_.place.offset(operand);
  }

  Index staged_bytes() const {
    Index bytes = 0, pitch;
    for (int operand = 0; operand < lines_.count_; ++operand) {
      if (lies_as_matrix(operand, &pitch)) continue;
      bytes +=
          padded(tile_.nest.size()) * lines_.length(operand) * lines_.arrays_[operand]->itemsize +
          kCacheLineBytes;
    }
    return bytes;
  }

  bool lies_as_matrix(int operand, Index* pitch) const {
    if (!across_) return false;
    const Axis& line = lines_.lines_[operand];
    const Axis& columns = as_columns_ ? *across_ : line;
    *pitch = (as_columns_ ? line : *across_).strides[operand];
    return padded(columns.size) == columns.size &&
           columns.strides[operand] == lines_.arrays_[operand]->itemsize;
  }

  Nest layout_of(int operand) const {
    Nest layout;
    if (as_columns_) layout.push(lines_.lines_[operand]);
    for (const Axis& axis : tile_.nest) layout.push(axis);
    if (!as_columns_) layout.push(lines_.lines_[operand]);
    return layout;
  }

  // Between the operand, which is on `side`, and its stage.
  void copy(int operand, CopyOperand side, Byte* to, const Byte* from) const {
    const Index itemsize = lines_.arrays_[operand]->itemsize;
    Nest both = against_dense(layout_of(operand), operand, itemsize, side);
    if (as_columns_)
      both[0].strides[side == kTo ? kFrom : kTo] = padded(tile_.nest.size()) * itemsize;
    copy_block(*lines_.target_.copy, both, itemsize, to, from);
  }

  const Lines& lines_;
  const Tile& tile_;
  bool as_columns_;
  std::optional<Axis> across_;
  Scratch scratch_;
  Byte* stages_[kMaxOperands] = {};
};

Lines::Lines(const Target& target, Arrays inputs, Arrays outputs, int axis,
             std::span<const Index> itemsizes)
    : target_(target),
      input_count_(static_cast<int>(inputs.size())),
      count_(static_cast<int>(itemsizes.size())) {
  require(!inputs.empty() && !outputs.empty() && inputs.size() + outputs.size() == itemsizes.size(),
          "wrong operand count");
  const Array& x = inputs[0];
  require(axis >= 0 && axis < x.rank, "no such axis");
  for (int position = 0; position < x.rank; ++position)
    kept_.push({position == axis ? 1 : x.shape[position], {}});
  for (int operand = 0; operand < count_; ++operand) {
    const bool is_input = operand < input_count_, is_shared = is_input && operand != kX;
    const Array& array = is_input ? inputs[operand] : outputs[operand - input_count_];
    require(array.itemsize == itemsizes[operand], "an operand has the wrong type");
    require(is_shared ? array.rank > 0 && array.size() == array.shape[array.rank - 1]
                      : array.rank == x.rank,
            "an operand has the wrong rank");
    for (int position = 0; position < x.rank && !is_shared; ++position) {
      require(position == axis || array.shape[position] == x.shape[position],
              "an operand has the wrong shape");
      kept_[position].strides[operand] = array.strides[position];
    }
    arrays_[operand] = &array;
    const int along = is_shared ? array.rank - 1 : axis;
    lines_[operand] = {array.shape[along], {}};
    lines_[operand].strides[operand] = array.strides[along];
  }
  kept_.sort_by(kX);
  kept_.collapse();
}

bool Lines::lie_side_by_side() const {
  const Axis across = kept_.innermost();
  return across.size >= kLeastRowElements && across.strides[kX] == arrays_[kX]->itemsize;
}

Index Lines::run(bool as_columns, int cost, const Compute& compute) const {
  if (kept_.size() == 0 || length(input_count_) == 0) return 1;
  const Index line_bytes = length(kX) * arrays_[kX]->itemsize;
  const Index work = kept_.size() * line_bytes * cost;
  // Lines that share cache lines are gathered together.
  const bool is_across = lines_[kX].strides[kX] != arrays_[kX]->itemsize;
  const Index room =
      std::max(kTileBytes / line_bytes, is_across ? kCacheLineBytes / arrays_[kX]->itemsize : 1);
  const Index share = divide_up(kept_.size(), target_.windows(work, kept_.size()));
  // Long columns cannot stay in the cache, so their tiles are wide rather than small.
  const Index own_bytes = divide_up(kept_.size(), target_.threads) * arrays_[kX]->itemsize;
  const Index width =
      std::min(round_up(own_bytes, kLeastSharedBytes), kLongColumnsBytes) / arrays_[kX]->itemsize;
  const Tiling tiling(kept_, as_columns && length(kX) >= kLeastRowElements
                                 ? row_extents(kept_, width)
                                 : fill_extents(kept_, std::min(room, share)));
  return parallel_ranges(target_.threads, target_.windows(work, tiling.count()), tiling.count(),
                         [&](Index begin, Index end) {
                           tiling.for_each(begin, end, [&](const Tile& tile) {
                             Matrix matrices[kMaxOperands];
                             const Staging staging(*this, tile, as_columns, matrices);
                             compute(tile.nest.size(), matrices);
                             staging.store_outputs();
                           });
                         });
}

LineKernel::LineKernel(const Target& target, std::string_view name, const std::vector<Type>& types,
                       int axis, const Constants& constants)
    : target_(target),
      loops_(target.find<LineLoops>(name, types)),
      axis_(axis),
      constants_(constants) {
  require(types.size() <= 1 + kMaxLineInputs, "too many inputs");
  for (const Type type : types) itemsizes_.push_back(size_of(type));
  std::ranges::rotate(itemsizes_, itemsizes_.begin() + 1);  // the output goes last
}

Index LineKernel::run(Arrays inputs, Arrays outputs) const {
  require(outputs.size() == 1, "wrong operand count");
  const Lines lines(target_, inputs, outputs, axis_, itemsizes_);
  const Index length = lines.length(kX);
  for (int operand = 0; operand < std::ssize(itemsizes_); ++operand)
    require(lines.length(operand) == length, "an operand has the wrong shape");
  const bool as_columns =
      loops_.down_columns &&
      (length < kLeastRowElements || (loops_.takes_long_columns && lines.lie_side_by_side()));
  return lines.run(as_columns, loops_.cost, [&](Index count, const Matrix* matrices) {
    LineBlock block{as_columns ? length : count,
                    as_columns ? std::max(count, kLeastRowElements) : length,
                    matrices[inputs.size()],
                    {}};
    std::copy_n(matrices, inputs.size(), block.inputs);
    (as_columns ? loops_.down_columns : loops_.along_rows)(block, constants_.values());
  });
}

}  // namespace transom
