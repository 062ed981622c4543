#include "drivers/attention.h"

#include <algorithm>

#include "core/nest.h"
#include "core/pool.h"

namespace transom {
namespace {

enum Operand { kOut, kQ, kK, kV, kMask, kOperands };

// A multiply-add counts as a byte moved, but even one row has to read four bytes for each.
constexpr Index kLeastCost = 4;

// The last three axes of an operand, which broadcast where they are missing or have one element.
struct Heads {
  Heads() = default;
  explicit Heads(const Array& array) {
    for (int axis = 0, own = array.rank - 3; axis < 3; ++axis, ++own) {
      if (own >= 0) shape[axis] = array.shape[own];
      if (shape[axis] != 1) strides[axis] = array.strides[own];
    }
  }

  bool is(Index heads, Index rows, Index columns) const {
    return shape[0] == heads && shape[1] == rows && shape[2] == columns;
  }
  bool broadcasts_to(Index heads, Index rows, Index columns) const {
    return is(shape[0] == 1 ? 1 : heads, shape[1] == 1 ? 1 : rows, shape[2] == 1 ? 1 : columns);
  }

  Index shape[3] = {1, 1, 1}, strides[3] = {};
};

Type mask_type(const Array& mask) {
  require(mask.itemsize <= 4 && mask.itemsize != 3, "the mask has the wrong type");
  return mask.itemsize == 1 ? Type::U8 : mask.itemsize == 2 ? Type::F16 : Type::F32;
}

}  // namespace

Attention::Attention(const Target& target, Type type, f32 scale, f32 softcap, Index offset)
    : target_(target),
      loops_(target.find<AttentionLoops>("attention")),
      type_(type),
      params_{scale, softcap, offset} {
  require(type == Type::F32 || type == Type::F16, "attention takes f32 or f16");
}

Index Attention::run(Arrays inputs, Arrays outputs) const {
  require(outputs.size() == 1 && (inputs.size() == 3 || inputs.size() == 4), "wrong operand count");
  const int count = static_cast<int>(inputs.size()) + 1;
  Array batches[kOperands] = {};
  Heads of[kOperands];
  for (int operand = 0; operand < count; ++operand) {
    Array& array = batches[operand] = operand == kOut ? outputs[0] : inputs[operand - 1];
    require(operand == kMask || array.itemsize == size_of(type_), "an operand has the wrong type");
    of[operand] = Heads(array);
    array.rank = std::max(array.rank - 3, 0);
  }
  if (outputs[0].size() == 0) return 1;
  const auto [query_heads, queries, value_depth] = of[kOut].shape;
  const auto [heads, keys, depth] = of[kK].shape;
  require(heads > 0 && query_heads % heads == 0 && of[kQ].is(query_heads, queries, depth) &&
              of[kV].is(heads, keys, value_depth) &&
              of[kMask].broadcasts_to(query_heads, queries, keys),
          "an operand has the wrong shape");

  const Index group = query_heads / heads, rows = group * queries;
  Nest nest = broadcast(batches, count);
  nest.push({heads, {}});
  for (int operand = 0; operand < count; ++operand) {
    const bool is_shared = operand == kK || operand == kV;
    nest[nest.rank() - 1].strides[operand] = of[operand].strides[0] * (is_shared ? 1 : group);
  }
  const Type type_of_mask = count > kMask ? mask_type(batches[kMask]) : Type::U8;
  const auto head_at = [&](Index index) {
    const Cursor cursor(nest, index);
    const auto plane = [&](Operand operand) {
      return Plane{batches[operand].data + cursor.offset(operand), of[operand].strides[1],
                   of[operand].strides[2], operand == kMask ? type_of_mask : type_};
    };
    return AttentionHead{params_,
                         group,
                         queries,
                         keys,
                         depth,
                         value_depth,
                         plane(kQ),
                         plane(kK),
                         plane(kV),
                         plane(kMask),
                         plane(kOut),
                         of[kQ].strides[0],
                         of[kMask].strides[0],
                         of[kOut].strides[0]};
  };

  const Index blocks = divide_up(rows, loops_.block_rows), pieces = nest.size() * blocks;
  const Index work = nest.size() * (keys + 1) * (depth + value_depth) * std::max(rows, kLeastCost);
  return parallel_ranges(
      target_.threads, target_.windows(work, pieces), pieces, [&](Index begin, Index end) {
        const Scratch scratch(loops_.scratch_bytes(head_at(0)));
        for (Index index = begin / blocks; index * blocks < end; ++index) {
          const Index first = std::max<Index>(begin - index * blocks, 0) * loops_.block_rows;
          const Index last = std::min((end - index * blocks) * loops_.block_rows, rows);
          checkpoint();
          loops_.attend(head_at(index), first, last, scratch.data());
        }
      });
}

}  // namespace transom
