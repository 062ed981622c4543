#include "drivers/fft.h"

#include <algorithm>

#include "core/pool.h"

namespace transom {
namespace {

enum Operand { kOut, kIn };
constexpr Index kComplexBytes = 2 * sizeof(f32);

// Each position with its digits reversed.
std::vector<Index> order_for(std::span<const FftPass> passes) {
  std::vector<Index> order{0};
  for (const FftPass& pass : passes) {
    const Index done = std::ssize(order);
    std::vector<Index> joined;
    joined.reserve(done * pass.radix);
    for (Index place : order) {
      for (Index digit = 0; digit < pass.radix; ++digit) joined.push_back(digit * done + place);
    }
    order = std::move(joined);
  }
  return order;
}

FftTable table_of(const Array& table, Index entries) {
  if (table.size() == 0) return {};
  require(table.rank == 2 && table.itemsize == 4 && table.shape[0] == 2 && table.strides[1] == 4 &&
              table.shape[1] >= entries + kMostFftLanes,
          "a table has the wrong type or shape");
  return {reinterpret_cast<f32*>(table.data),
          reinterpret_cast<f32*>(table.data + table.strides[0])};
}

// Its first line, in one lane.
FftSide side_of(const Array& array, int axis, bool swapped = false, FftTable factors = {}) {
  const int last = array.rank - 1;
  return {{array.data},
          {array.shape[axis]},
          array.strides[axis],
          array.shape[last],
          array.strides[last],
          swapped,
          factors};
}

// Sets the lanes to columns of a line, `offset` bytes from `line`, that is folded to the block's
// width. Spare lanes repeat the last.
void place_columns(FftSide& side, const FftBlock& block, const FftSide& line, Index offset) {
  side.stride = line.stride * block.width;
  for (Index lane = 0; lane < kMostFftLanes; ++lane) {
    const Index column = block.first + std::min(lane, block.lanes - 1);
    side.starts[lane] = line.starts[0] + offset + column * line.stride;
    side.lengths[lane] = divide_up(line.lengths[0] - column, block.width);
  }
}

}  // namespace

Fft::Fft(const Target& target, std::vector<FftPass> passes, Index fold, int axis, bool swapped,
         f32 scale)
    : target_(target),
      loops_(target.find<FftLoops>("fft", {Type::F32})),
      passes_(std::move(passes)),
      fold_(fold),
      axis_(axis),
      swapped_(swapped),
      scale_(scale) {
  require(fold == 0 || (fold > 0 && fold < std::ssize(passes_)), "the fold is between no passes");
  Index start = 0;
  for (const FftPass& pass : passes_) {
    const bool is_known = pass.radix >= 2 && pass.radix <= 7 && pass.radix != 6;
    require(is_known && pass.done == length_ && pass.start == start, "the passes do not fit");
    start += pass.radix + (pass.radix - 1) * length_;
    length_ *= pass.radix;
  }
  orders_[0] = order_for(std::span(passes_).first(fold));
  orders_[1] = order_for(std::span(passes_).subspan(fold));
}

Index Fft::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 5 && outputs.size() == (fold_ ? 2 : 1), "wrong operand count");
  const Array &x = inputs[0], &out = outputs[0];
  const int last = out.rank - 1;
  require(x.itemsize == 4 && out.itemsize == 4, "an operand has the wrong type");
  require(x.rank == out.rank && axis_ >= 0 && axis_ < last && out.shape[last] == 2 &&
              (x.shape[last] == 1 || x.shape[last] == 2) &&
              std::max(x.shape[axis_], out.shape[axis_]) <= length_,
          "an operand has the wrong shape");
  Nest lines;
  for (int axis = 0; axis < last; ++axis) {
    if (axis == axis_) continue;
    require(x.shape[axis] == out.shape[axis], "the operands have different lines");
    lines.push({out.shape[axis], {out.strides[axis], x.strides[axis]}});
  }
  if (lines.size() == 0) return 1;
  lines.sort_by(kOut);
  lines.collapse();

  const FftTable between = table_of(inputs[3], length_);
  require(!between.real || !fold_, "a folded line takes one transform");
  const bool ends_swapped = swapped_ != bool(between.real);
  const Index entries =
      passes_.empty() ? 0
                      : passes_.back().start + passes_.back().radix + length_ - passes_.back().done;
  const FftBlock line{.lanes = 1,
                      .size = length_,
                      .width = 0,
                      .first = 0,
                      .passes = passes_.data(),
                      .pass_count = std::ssize(passes_),
                      .order = orders_[1].data(),
                      .twiddles = table_of(inputs[1], entries),
                      .scale = scale_,
                      .from = side_of(x, axis_, swapped_, table_of(inputs[2], length_)),
                      .to = side_of(out, axis_, ends_swapped, table_of(inputs[4], length_)),
                      .between = between};
  require(line.twiddles.real, "the twiddles are missing");
  return fold_ ? run_folded(line, lines, outputs[1]) : run_whole(line, lines);
}

// Transforms some blocks, each of which `place(block, index)` makes from a copy of the model.
template <class Place>
Index Fft::share(const FftBlock& model, Index blocks, const Place& place) const {
  const Index bytes = model.size * loops_.lanes * kComplexBytes * (model.between.real ? 2 : 1);
  const Index windows = target_.windows(blocks * bytes * (model.pass_count + 1), blocks);
  return parallel_ranges(target_.threads, windows, blocks, [&](Index begin, Index end) {
    const Scratch scratch(bytes);
    FftBlock block = model;
    for (Index index = begin; index < end; ++index) {
      checkpoint();
      place(block, index);
      loops_.transform(block, scratch.data());
    }
  });
}

Index Fft::run_whole(const FftBlock& line, const Nest& lines) const {
  const Index count = lines.size(), lanes = loops_.lanes;
  return share(line, divide_up(count, lanes), [&](FftBlock& block, Index index) {
    block.lanes = std::min(lanes, count - index * lanes);
    Cursor cursor(lines, index * lanes);
    for (Index lane = 0; lane < lanes; ++lane) {
      block.from.starts[lane] = line.from.starts[0] + cursor.offset(kIn);
      block.to.starts[lane] = line.to.starts[0] + cursor.offset(kOut);
      block.from.lengths[lane] = line.from.lengths[0];
      block.to.lengths[lane] = line.to.lengths[0];
      if (lane + 1 < block.lanes) cursor.advance();
    }
  });
}

Index Fft::run_folded(const FftBlock& line, const Nest& lines, const Array& matrices) const {
  const Index columns = passes_[fold_].done, rows = length_ / columns;
  require(matrices.rank == 4 && matrices.itemsize == 4 && matrices.shape[0] > 0 &&
              matrices.shape[1] == rows && matrices.shape[2] >= columns && matrices.shape[3] == 2,
          "the matrices have the wrong type or shape");
  FftBlock early = line, late = line;
  early.size = late.width = columns;
  late.size = early.width = rows;
  early.order = orders_[0].data();
  early.pass_count = fold_;
  early.scale = 1;
  early.to = side_of(matrices, 2);
  late.from = side_of(matrices, 1);
  late.passes += fold_;
  late.pass_count -= fold_;

  Index windows = 1;
  for (Index first = 0; first < lines.size(); first += matrices.shape[0]) {
    const Index count = std::min(matrices.shape[0], lines.size() - first);
    for (const bool is_early : {true, false}) {
      const FftBlock& model = is_early ? early : late;
      const Index per_line = divide_up(model.width, loops_.lanes);
      const auto place = [&](FftBlock& block, Index index) {
        block.first = index % per_line * loops_.lanes;
        block.lanes = std::min(loops_.lanes, block.width - block.first);
        const Index offset = Cursor(lines, first + index / per_line).offset(is_early ? kIn : kOut);
        place_columns(is_early ? block.from : block.to, block, is_early ? line.from : line.to,
                      offset);
        FftSide& side = is_early ? block.to : block.from;
        Byte* matrix = matrices.data + index / per_line * matrices.strides[0];
        for (Index lane = 0; lane < loops_.lanes; ++lane) {
          const Index at = block.first + std::min(lane, block.lanes - 1);
          side.starts[lane] = matrix + at * matrices.strides[is_early ? 1 : 2];
          side.lengths[lane] = block.size;
        }
      };
      windows = std::max(windows, share(model, count * per_line, place));
    }
  }
  return windows;
}

}  // namespace transom
