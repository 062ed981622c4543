#include "drivers/chunked_reduce.h"

#include <algorithm>
#include <memory>

namespace transom {
namespace {

// Totals, and the indices of extremes.
constexpr size_t kMostPartials = 2;

// Part of an axis, from `start` on, as two axes of these sizes.
Array split_axis(Array array, int axis, Index start, Index outer, Index inner) {
  array.data += start * array.strides[axis];
  for (int later = array.rank++; later > axis; --later) {
    array.shape[later] = array.shape[later - 1];
    array.strides[later] = array.strides[later - 1];
  }
  array.shape[axis] = outer;
  array.shape[axis + 1] = inner;
  array.strides[axis] *= inner;
  return array;
}

Array dense_array(const std::vector<Index>& shape, Index itemsize) {
  Array array{nullptr, itemsize, static_cast<int>(shape.size()), {}, {}};
  Index stride = itemsize;
  for (int axis = array.rank - 1; axis >= 0; stride *= shape[axis--]) {
    array.shape[axis] = shape[axis];
    array.strides[axis] = stride;
  }
  return array;
}

}  // namespace

ChunkedReduce::ChunkedReduce(int axis, Index length, const Reduce& chunks, const Reduce& rest,
                             const Reduce& combine, std::vector<Index> totals_shape,
                             std::vector<Index> itemsizes)
    : axis_(axis),
      length_(length),
      chunks_(chunks),
      rest_(rest),
      combine_(combine),
      totals_shape_(std::move(totals_shape)),
      itemsizes_(std::move(itemsizes)) {
  require(axis >= 0 && axis < std::ssize(totals_shape_) && totals_shape_.size() < kMaxRank,
          "no such axis");
  require(length > 0 && itemsizes_.size() <= kMostPartials, "these are no chunks");
}

Index ChunkedReduce::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1, "wrong operand count");
  const Array& x = inputs[0];
  require(x.rank == std::ssize(totals_shape_) &&
              divide_up(x.shape[axis_], length_) == totals_shape_[axis_],
          "an operand has the wrong shape");
  Array partials[kMostPartials];
  std::unique_ptr<Byte[]> memory[kMostPartials];
  for (size_t index = 0; index < itemsizes_.size(); ++index) {
    partials[index] = dense_array(totals_shape_, itemsizes_[index]);
    memory[index].reset(partials[index].data = new Byte[partials[index].bytes()]);
  }
  const Arrays totals(partials, itemsizes_.size());
  const Index whole = x.shape[axis_] / length_, left_over = x.shape[axis_] % length_;
  const Index windows = fold_chunks(chunks_, x, totals, 0, whole, length_);
  if (left_over) fold_chunks(rest_, x, totals, whole, 1, left_over);
  return std::max(windows, combine_.run(totals, outputs));
}

Index ChunkedReduce::fold_chunks(const Reduce& reduce, const Array& x, Arrays totals, Index first,
                                 Index count, Index length) const {
  const Array chunks = split_axis(x, axis_, first * length_, count, length);
  Array places[kMostPartials];
  std::ranges::transform(totals, places,
                         [&](const Array& all) { return split_axis(all, axis_, first, count, 1); });
  return reduce.run({&chunks, 1}, {places, totals.size()});
}

}  // namespace transom
