// Row kernels know only dense rows. The output is cut into blocks, and an operand whose part of a
// block is not dense passes through a small buffer. So one loop per operation serves every layout,
// and short rows are joined into long ones.

#include "drivers/map.h"

#include <algorithm>
#include <cstdlib>

#include "core/nest.h"
#include "core/pool.h"
#include "drivers/copy.h"

namespace transom {
namespace {

// All operands' buffers fit the first-level cache together.
constexpr Index kBufferBytes = 4096;
// Where no buffer is needed, blocks only have to be small enough to share out evenly.
constexpr Index kUnbufferedBlockElements = 16384;
// Below this, copying rows together is cheaper than a call for each.
constexpr Index kShortRowBytes = 128;

static_assert(kMaxMapInputs < kMaxOperands);

// The operands of one call: the output, and then the inputs.
struct Operands {
  int count;
  Array arrays[kMaxOperands];
};

// The extent of a block along each axis of a nest.
struct Extents {
  Index of[kMaxRank];
};

// An outer axis along which some input is dense although it is far from dense along the rows.
int find_transposed_axis(const Nest& nest, const Operands& operands) {
  const int last = nest.rank() - 1;
  for (int operand = 1; operand < operands.count; ++operand) {
    if (std::abs(nest[last].strides[operand]) < kCacheLineBytes) continue;
    for (int axis = 0; axis < last; ++axis) {
      if (std::abs(nest[axis].strides[operand]) == operands.arrays[operand].itemsize) return axis;
    }
  }
  return -1;
}

Extents choose_block(const Nest& nest, const Operands& operands) {
  Extents extents;
  std::fill_n(extents.of, nest.rank(), 1);
  if (nest.rank() == 0) return extents;
  const int last = nest.rank() - 1;
  const Axis& row = nest[last];

  Index widest = 1;
  bool rows_are_dense = true, joining_is_free = last > 0;
  for (int operand = 0; operand < operands.count; ++operand) {
    const Index itemsize = operands.arrays[operand].itemsize;
    widest = std::max(widest, itemsize);
    if (row.strides[operand] != itemsize) {
      rows_are_dense = false;
    } else if (last > 0) {
      const Index pitch = nest[last - 1].strides[operand];
      joining_is_free &= pitch == 0 || pitch == row.size * itemsize;
    }
  }
  Index room = kBufferBytes / widest;

  if (const int across = find_transposed_axis(nest, operands); across >= 0) {
    extents.of[across] = std::min(nest[across].size, kCacheLineBytes / widest);
    extents.of[last] = std::min(row.size, room / extents.of[across]);
    return extents;
  }
  const bool is_short = row.size < kLeastRowElements || row.size * widest < kShortRowBytes;
  if (!is_short && !(joining_is_free && 2 * row.size <= room)) {
    extents.of[last] = std::min(row.size, rows_are_dense ? kUnbufferedBlockElements : room);
    return extents;
  }
  for (int axis = last; axis >= 0 && room > 1; --axis) {
    extents.of[axis] = std::min(nest[axis].size, room);
    room /= nest[axis].size;
  }
  return extents;
}

// The blocks of a call, and how each is computed.
class Blocks {
 public:
  Blocks(const MicroKernels& micro, const RowKernel& kernel, const MapConstants& constants,
         const Operands& operands, const Nest& nest)
      : micro_(micro),
        kernel_(kernel),
        constants_(constants),
        operands_(operands),
        nest_(nest),
        extents_(choose_block(nest, operands)),
        grid_(nest) {
    for (int axis = 0; axis < nest.rank(); ++axis) {
      grid_[axis].size = divide_up(nest[axis].size, extents_.of[axis]);
      for (Index& stride : grid_[axis].strides) stride *= extents_.of[axis];
    }
  }

  Index count() const { return grid_.size(); }

  void compute(Index begin, Index end) const {
    Buffer buffers[kMaxOperands];
    Cursor cursor(grid_, begin);
    for (Index index = begin; index < end; ++index, cursor.advance()) {
      Nest block;
      unsigned clipped = 0;
      for (int axis = 0; axis < nest_.rank(); ++axis) {
        Axis part = nest_[axis];
        part.size = std::min(extents_.of[axis], part.size - cursor.index(axis) * extents_.of[axis]);
        clipped |= unsigned{part.size < extents_.of[axis]} << axis;
        block.push(part);
      }
      compute(block, clipped, cursor, buffers);
    }
  }

 private:
  struct Buffer {
    // What it holds, so that a broadcast input is not copied again for every block.
    const Byte* source = nullptr;
    unsigned clipped = 0;
    alignas(kCacheLineBytes) Byte bytes[kBufferBytes];
  };

  // `clipped` has a bit for each axis on which the tensor's edge cuts the block short.
  void compute(const Nest& block, unsigned clipped, const Cursor& cursor, Buffer* buffers) const {
    const Index elements = block.size(), padded = std::max(elements, kLeastRowElements);
    const auto start = [&](int operand) {
      return operands_.arrays[operand].data + cursor.offset(operand);
    };
    const auto is_direct = [&](int operand) {
      return elements == padded && is_dense(block, operand);
    };

    const Byte* inputs[kMaxMapInputs];
    for (int operand = 1; operand < operands_.count; ++operand) {
      inputs[operand - 1] = start(operand);
      if (is_direct(operand)) continue;
      Buffer& buffer = buffers[operand];
      inputs[operand - 1] = buffer.bytes;
      if (buffer.source == start(operand) && buffer.clipped == clipped) continue;
      buffer.source = start(operand);
      buffer.clipped = clipped;
      if (elements < padded) std::fill_n(buffer.bytes, padded * itemsize(operand), 0);
      copy_block(micro_, against_buffer(block, operand, kFrom), itemsize(operand), buffer.bytes,
                 buffer.source);
    }
    if (is_direct(0)) return kernel_.run(inputs, start(0), elements, constants_);
    kernel_.run(inputs, buffers[0].bytes, padded, constants_);
    copy_block(micro_, against_buffer(block, 0, kTo), itemsize(0), start(0), buffers[0].bytes);
  }

  bool is_dense(const Nest& block, int operand) const {
    Index stride = itemsize(operand);
    for (int axis = block.rank() - 1; axis >= 0; stride *= block[axis--].size) {
      if (block[axis].strides[operand] != stride) return false;
    }
    return true;
  }

  // The nest of a copy that has `operand` on one `side` and its dense buffer on the other.
  Nest against_buffer(const Nest& block, int operand, CopyOperand side) const {
    Nest copy;
    Index dense = block.size() * itemsize(operand);
    for (const Axis& axis : block) {
      dense /= axis.size;
      Axis both{axis.size, {dense, dense}};
      both.strides[side] = axis.strides[operand];
      copy.push(both);
    }
    return copy;
  }

  Index itemsize(int operand) const { return operands_.arrays[operand].itemsize; }

  const MicroKernels& micro_;
  const RowKernel& kernel_;
  const MapConstants& constants_;
  const Operands& operands_;
  const Nest& nest_;
  const Extents extents_;
  Nest grid_;
};

const RowKernel* find_row_kernel(const MicroKernels& micro, std::string_view name,
                                 const std::vector<Type>& inputs, Type output) {
  for (const RowKernel* const* list = micro.row_kernels; *list; ++list) {
    for (const RowKernel* kernel = *list; kernel->name; ++kernel) {
      const std::span types(kernel->inputs, kernel->input_count);
      if (kernel->output == output && kernel->name == name && std::ranges::equal(types, inputs)) {
        return kernel;
      }
    }
  }
  throw std::invalid_argument("no row kernel has that name and those types");
}

template <class Values, class T, size_t N>
void assign(T (&to)[N], const Values& values) {
  require(values.size() <= N, "too many constants");
  std::ranges::copy(values, to);
}

}  // namespace

Map::Map(const Target& target, std::string_view name, const std::vector<Type>& inputs, Type output,
         const std::vector<f32>& floats, const std::vector<s32>& integers, std::string_view table)
    : target_(target), kernel_(find_row_kernel(*target.micro, name, inputs, output)) {
  assign(constants_.floats, floats);
  assign(constants_.integers, integers);
  assign(constants_.table, table);
}

Index Map::run(Arrays inputs, Arrays outputs) const {
  require(std::ssize(inputs) == kernel_->input_count && outputs.size() == 1, "wrong operand count");
  Operands operands;
  operands.count = 1 + kernel_->input_count;
  Index bytes_per_element = 0;
  for (int operand = 0; operand < operands.count; ++operand) {
    operands.arrays[operand] = operand ? inputs[operand - 1] : outputs[0];
    const Index itemsize = size_of(operand ? kernel_->inputs[operand - 1] : kernel_->output);
    require(operands.arrays[operand].itemsize == itemsize, "an operand has the wrong type");
    bytes_per_element += itemsize;
  }
  Nest nest = broadcast(operands.arrays, operands.count);
  if (nest.size() == 0) return 1;
  nest.sort_by(0);
  nest.collapse();

  const Blocks blocks(*target_.micro, *kernel_, constants_, operands, nest);
  const Index work = nest.size() * bytes_per_element * kernel_->cost;
  return parallel_ranges(target_.threads, target_.windows(work, blocks.count()), blocks.count(),
                         [&](Index begin, Index end) { blocks.compute(begin, end); });
}

}  // namespace transom
