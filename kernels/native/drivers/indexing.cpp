// Indices become offsets a batch at a time, and a second loop then visits those. So each index is
// read once and checked before its use, and the loops for index and element types do not multiply.
// Only plain moves of single elements, where the second pass would cost as much, have fused loops.

#include "drivers/indexing.h"

#include <algorithm>
#include <utility>

#include "core/pool.h"
#include "core/tiling.h"

namespace transom {
namespace {

enum Operand { kSelection, kX, kIndices };

constexpr Index kBatch = 1024;
// A shorter loop does not repay its set-up.
constexpr Index kShortLoop = 16;
// Finding a row takes about as long as copying this much.
constexpr Index kBytesPerIndex = 32;
// Threads that update the same rows get this much of each, so that they share few cache lines.
constexpr Index kLeastSharedBytes = 4 * kCacheLineBytes;

Index stride_of(const Array& array, Index axis, Index steps) {
  if (axis < 0) return 0;
  require(axis < array.rank && steps <= array.shape[axis], "an operand has the wrong shape");
  return array.strides[axis];
}

}  // namespace

// One run's way through the selection, in row-major order.
class Indexing::Walk {
 public:
  Walk(const Indexing& kernel, const Array& selection, const Array& x, const Array& indices)
      : kernel_(kernel), data_{selection.data, x.data, indices.data}, x_(x) {
    const auto& [x_axes, index_axes, first, depth, index_type, ignores] = kernel.addressing_;
    require(selection.itemsize == kernel.itemsize_ && x.itemsize == kernel.itemsize_ &&
                indices.itemsize == size_of(index_type),
            "an operand has the wrong type");
    require(selection.rank == std::ssize(x_axes) && first + depth <= x.rank,
            "an operand has the wrong rank");
    require(indices.size() > 0 && (x.size() > 0 || ignores), "an operand is empty");
    require(depth == 1 || std::ranges::count(index_axes, indices.rank - 1) == 0,
            "the indices have no axis of coordinates");
    coordinate_step_ = depth > 1 ? stride_of(indices, std::max(indices.rank - 1, 0), depth) : 0;
    for (int axis = 0; axis < selection.rank; ++axis) {
      const Index size = selection.shape[axis];
      nest_.push({size,
                  {selection.strides[axis], stride_of(x, x_axes[axis], size),
                   stride_of(indices, index_axes[axis], size)}});
    }
    nest_.collapse();
  }

  const Nest& nest() const { return nest_; }

  // As the bytes that a copy would move in the same time.
  Index cost() const {
    const Axis inner = nest_.innermost();
    const Index rows = nest_.size() / (inner.strides[kIndices] ? 1 : inner.size);
    return 2 * nest_.size() * kernel_.itemsize_ + rows * kBytesPerIndex;
  }

  void visit(const Tile& tile) const {
    Nest outer = tile.nest;
    outer.collapse();
    const int last = outer.rank() - 1;
    if (last > 0 && is_worth_swapping(outer[last - 1], outer[last]))
      std::swap(outer[last - 1], outer[last]);
    const Axis columns = outer.innermost().strides[kIndices] ? Axis{1, {}} : outer.pop();
    const Axis rows = outer.pop();
    Cursor cursor(outer, 0);
    for (Index left = outer.size(); left > 0; --left, cursor.advance()) {
      Byte* at[3];
      for (int each = 0; each < 3; ++each) {
        at[each] = data_[each] + tile.place.offset(each) + cursor.offset(each);
      }
      for (Index row = columns.size == 1 ? pick(at, rows) : 0; row < rows.size; row += kBatch) {
        visit_batch(at, rows, columns, row);
      }
    }
  }

 private:
  // Updates of one element differ only on axes that do not walk x, so those keep their order.
  static bool is_worth_swapping(const Axis& outer, const Axis& inner) {
    return inner.strides[kIndices] && inner.size < std::min(kShortLoop, outer.size) &&
           (outer.strides[kX] || inner.strides[kX]);
  }

  AxisIndices coordinate(Index depth, const Byte* indices, Index step, Index count) const {
    const Index axis = kernel_.addressing_.first + depth;
    return {indices + depth * coordinate_step_, step, count, x_.shape[axis], x_.strides[axis]};
  }

  // Moves what it can of a dense line, and returns how much. If that hits most of a line of x, the
  // next line of x is fetched meanwhile.
  Index pick(Byte* const* at, const Axis& rows) const {
    if (!kernel_.picking_ || rows.strides[kX] || rows.strides[kSelection] != kernel_.itemsize_ ||
        rows.strides[kIndices] != size_of(kernel_.addressing_.index_type))
      return 0;
    const AxisIndices indices = coordinate(0, at[kIndices], rows.strides[kIndices], rows.size);
    const Index spacing = indices.extent * indices.stride / rows.size;
    const bool looks_ahead = nest_.rank() > 1 && std::abs(spacing) <= kCacheLineBytes;
    const Byte* ahead = at[kX] + (looks_ahead ? nest_[nest_.rank() - 2].strides[kX] : 0);
    return kernel_.picking_->run(indices,
                                 {at[kX], at[kSelection], ahead, looks_ahead ? spacing : 0});
  }

  void visit_batch(Byte* const* at, const Axis& rows, const Axis& columns, Index first) const {
    const Index count = std::min(kBatch, rows.size - first), step = rows.strides[kIndices];
    s64 offsets[kBatch];
    for (Index row = 0; row < count; ++row) offsets[row] = (first + row) * rows.strides[kX];
    bool is_complete = true;
    for (Index depth = 0; depth < kernel_.addressing_.depth; ++depth) {
      const AxisIndices indices = coordinate(depth, at[kIndices] + first * step, step, count);
      is_complete = kernel_.locating_.locate(indices, offsets);
    }
    if (!is_complete && !kernel_.addressing_.ignores) throw ValueFault();
    const IndexedRows found{.x = at[kX],
                            .offsets = offsets,
                            .selection = at[kSelection] + first * rows.strides[kSelection],
                            .step = rows.strides[kSelection],
                            .count = count,
                            .columns = columns.size,
                            .x_column_stride = columns.strides[kX],
                            .selection_column_stride = columns.strides[kSelection]};
    is_complete ? apply(found) : apply_around_gaps(found);
  }

  void apply(const IndexedRows& rows) const {
    if (!kernel_.loops_.run(rows)) throw ValueFault();
  }

  void apply_around_gaps(const IndexedRows& all) const {
    static constexpr s64 kZeros[kBatch] = {};
    for (Index begin = 0, end = 0; begin < all.count; begin = end) {
      const bool is_gap = all.offsets[begin] == kNowhere;
      while (end < all.count && (all.offsets[end] == kNowhere) == is_gap) ++end;
      IndexedRows part = all;
      part.offsets += begin, part.selection += begin * all.step, part.count = end - begin;
      if (is_gap) {
        if (kernel_.fill_.empty()) continue;
        part.x = reinterpret_cast<Byte*>(const_cast<char*>(kernel_.fill_.data()));
        part.offsets = kZeros, part.x_column_stride = 0;
      }
      apply(part);
    }
  }

  const Indexing& kernel_;
  Byte* data_[3];
  const Array& x_;
  Index coordinate_step_;
  Nest nest_;
};

Indexing::Indexing(const Target& target, Addressing addressing, std::string_view op, Type type,
                   std::string fill)
    : target_(target),
      addressing_(std::move(addressing)),
      itemsize_(size_of(type)),
      locating_(target.find<LocatingLoops>("locate", {addressing_.index_type})),
      loops_(target.find<IndexingLoops>(op, {type})),
      fill_(std::move(fill)) {
  require(addressing_.x_axes.size() == addressing_.index_axes.size() && addressing_.first >= 0 &&
              addressing_.depth > 0,
          "the addressing is inconsistent");
  if (addressing_.depth == 1 && (op == "gather" || op == "replace"))
    picking_ = &target.find<PickingLoops>(op, {type, addressing_.index_type});
}

Gather::Gather(const Target& target, Addressing addressing, Type type, std::string fill)
    : Indexing(target, std::move(addressing), "gather", type, std::move(fill)) {
  require(std::ssize(fill_) == itemsize_, "the fill has the wrong type");
}

Index Gather::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 2 && outputs.size() == 1, "wrong operand count");
  if (outputs[0].size() == 0) return 1;
  const Walk walk(*this, outputs[0], inputs[0], inputs[1]);
  const Index size = walk.nest().size(), windows = target_.windows(walk.cost(), size);
  const Index tiles =
      round_up(divide_up(walk.cost(), std::max<Index>(target_.window_bytes, 1)), windows);
  const Tiling tiling(walk.nest(), fill_extents(walk.nest(), divide_up(size, tiles)));
  return parallel_ranges(target_.threads, target_.windows(walk.cost(), tiling.count()),
                         tiling.count(), [&](Index begin, Index end) {
                           tiling.for_each(begin, end, [&](const Tile& tile) { walk.visit(tile); });
                         });
}

// Threads divide an axis that walks x, so no two meet at an element and each keeps the order.
Index Scatter::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 3 && outputs.size() == 1, "wrong operand count");
  require(inputs[0].size() == outputs[0].size(), "the output has the wrong shape");
  const Index copy_windows = copy_.run(inputs.first(1), outputs);
  if (inputs[2].size() == 0 || outputs[0].size() == 0) return copy_windows;
  const Walk walk(*this, inputs[2], outputs[0], inputs[1]);
  const Nest& nest = walk.nest();
  Extents extents;
  Index windows = 1, divided = 0;
  for (int axis = 0; axis < nest.rank(); ++axis) {
    const Index size = extents.of[axis] = nest[axis].size;
    const Index apart = std::min(size, size * std::abs(nest[axis].strides[kX]) / kLeastSharedBytes);
    // Past the first axis, every window more reads shorter runs.
    const Index pieces = axis ? std::min<Index>(apart, target_.threads) : apart;
    if (const Index count = target_.windows(walk.cost(), pieces); count > windows) {
      windows = count, divided = axis;
    }
  }
  if (windows > 1) extents.of[divided] = divide_up(nest[divided].size, windows);
  const Tiling tiling(nest, extents);
  parallel_for(target_.threads, tiling.count(), [&](Index at) {
    tiling.for_each(at, at + 1, [&](const Tile& tile) { walk.visit(tile); });
  });
  return std::max(copy_windows, tiling.count());
}

}  // namespace transom
