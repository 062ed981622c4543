// Row loops know only dense rows. An operand whose part of a block is not dense passes through a
// small buffer. So one loop per operation serves every layout, and short rows are joined.

#include "drivers/rows.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>

#include "drivers/copy.h"

namespace transom {
namespace {

// All operands' buffers fit the first-level cache together.
constexpr Index kBufferBytes = 4096;
// Below this, copying rows together is cheaper than a call for each.
constexpr Index kShortRowBytes = 128;
constexpr Index kLeastStreamedElements = 8 * kSweepElements;
// So many blocks share out evenly enough, whatever their number.
constexpr Index kBlocksPerWindow = 8;

static_assert(kMaxMapInputs < kMaxOperands);

template <class Values, class T, size_t N>
void assign(T (&to)[N], const Values& values) {
  require(values.size() <= N, "too many constants");
  std::copy(values.begin(), values.end(), to);
}

Extents choose_block(const RowOperation& operation, const Nest& nest, Index windows) {
  const Axis row = nest.innermost();
  Index widest = 1;
  int across = -1;
  bool rows_are_dense = true, joining_is_free = nest.rank() > 1;
  for (int operand = 0; operand < operation.operand_count(); ++operand) {
    const Index itemsize = operation.itemsize(operand);
    widest = std::max(widest, itemsize);
    if (row.strides[operand] != itemsize) {
      rows_are_dense = false;
      across = std::max(across, find_transposed_axis(nest, operand, itemsize));
    } else if (nest.rank() > 1) {
      const Index pitch = nest[nest.rank() - 2].strides[operand];
      joining_is_free &= pitch == 0 || pitch == row.size * itemsize;
    }
  }
  const Index room = kBufferBytes / widest;
  const bool is_short = row.size < kLeastRowElements || row.size * widest < kShortRowBytes;
  if (across >= 0 || is_short || (joining_is_free && 2 * row.size <= room)) {
    return fill_extents(nest, room, {across, kCacheLineBytes / widest});
  }
  if (!rows_are_dense) return row_extents(nest, room);
  // With no buffer to fill, rows are cut only as far as the windows need, and into equal parts.
  const Index rows = nest.size() / row.size;
  const Index cuts = rows >= kBlocksPerWindow * windows ? 1 : windows / std::gcd(rows, windows);
  return row_extents(nest, std::max(round_up(divide_up(row.size, cuts), kSweepElements), room));
}

}  // namespace

Constants::Constants(const std::vector<f64>& floats, const std::vector<s64>& integers,
                     std::string_view table)
    : table_(std::make_shared<std::string>(table)) {
  assign(values_.floats, floats);
  assign(values_.integers, integers);
  values_.table = reinterpret_cast<const Byte*>(table_->data());
}

RowOperation::RowOperation(const Target& target, std::string_view name,
                           const std::vector<Type>& types, const std::vector<f64>& floats,
                           const std::vector<s64>& integers, std::string_view table)
    : copy_(target.copy),
      loops_(&target.find<RowLoops>(name, types)),
      operand_count_(std::ssize(types)),
      constants_(floats, integers, table) {
  require(table.empty() || table.size() == 256 || table.size() == 2 << 16,
          "a table has 2^8 bytes or 2^16 words");
  std::ranges::transform(types, itemsizes_, [](Type type) { return size_of(type); });
}

struct RowBlocks::Buffer {
  // What it holds, so that a broadcast input is not copied again for every block.
  const Byte* source = nullptr;
  unsigned clipped = 0;
  alignas(kCacheLineBytes) Byte bytes[kBufferBytes];
};

// What tiles that are cut short on the same axes have in common.
struct RowBlocks::Shape {
  Shape(const RowOperation& operation, const Tile& tile)
      : clipped(tile.clipped), count(tile.nest.size()) {
    for (int operand = 0; operand < operation.operand_count(); ++operand) {
      is_direct[operand] =
          count >= kLeastRowElements && tile.nest.is_dense(operand, operation.itemsize(operand));
    }
  }

  unsigned clipped;
  Index count;
  bool is_direct[kMaxOperands] = {};
};

RowBlocks::RowBlocks(const RowOperation& operation, const Nest& nest, Byte* const* operands,
                     Index windows, bool streaming)
    : operation_(operation),
      operands_(operands),
      tiling_(nest, choose_block(operation, nest, windows)),
      streaming_(streaming) {}

void RowBlocks::compute(Index begin, Index end) const {
  Buffer buffers[kMaxOperands];
  std::optional<Shape> shape;
  tiling_.for_each(begin, end, [&](const Tile& tile) {
    if (!shape || shape->clipped != tile.clipped) shape.emplace(operation_, tile);
    compute(tile, *shape, buffers);
  });
  if (streaming_) operation_.copy().finish_streaming();
}

void RowBlocks::compute(const Tile& tile, const Shape& shape, Buffer* buffers) const {
  const Index count = shape.count, padded = std::max(count, kLeastRowElements);
  const auto start = [&](int operand) { return operands_[operand] + tile.place.offset(operand); };

  const Byte* inputs[kMaxMapInputs];
  for (int operand = 1; operand < operation_.operand_count(); ++operand) {
    inputs[operand - 1] = start(operand);
    if (shape.is_direct[operand]) continue;
    Buffer& buffer = buffers[operand];
    inputs[operand - 1] = buffer.bytes;
    if (buffer.source == start(operand) && buffer.clipped == tile.clipped) continue;
    buffer.source = start(operand);
    buffer.clipped = tile.clipped;
    const Index itemsize = operation_.itemsize(operand);
    gather(operation_.copy(), tile.nest, operand, itemsize, buffer.bytes, buffer.source);
    // A short row is padded with its own elements, since others might fail a check.
    for (Index at = count * itemsize; at < padded * itemsize; at *= 2) {
      std::copy_n(buffer.bytes, at, buffer.bytes + at);
    }
  }

  if (!shape.is_direct[0]) {
    Byte* const results = buffers[0].bytes;
    operation_.run(inputs, results, padded);
    scatter(operation_.copy(), tile.nest, 0, operation_.itemsize(0), start(0), results);
  } else if (streaming_ && count >= kLeastStreamedElements) {
    stream(inputs, start(0), count);
  } else {
    operation_.run(inputs, start(0), count);
  }
}

void RowBlocks::stream(const Byte* const* inputs, Byte* out, Index count) const {
  const RowLoops& loops = operation_.loops();
  const Index itemsize = operation_.itemsize(0);
  const auto part = [&](RowFunction function, Index begin, Index end) {
    const Byte* parts[kMaxMapInputs];
    for (int operand = 1; operand < operation_.operand_count(); ++operand) {
      parts[operand - 1] = inputs[operand - 1] + begin * operation_.itemsize(operand);
    }
    if (begin < end &&
        function(parts, out + begin * itemsize, end - begin, operation_.constants())) {
      throw ValueFault();
    }
  };
  // Streaming takes whole cache lines of the output, and leaves ends that make rows of their own.
  const auto as_row = [](Index spare) {
    return spare > 0 && spare < kLeastRowElements ? spare + kSweepElements : spare;
  };
  const Index unaligned_bytes = -reinterpret_cast<std::uintptr_t>(out) % kCacheLineBytes;
  const Index begin = as_row(unaligned_bytes / itemsize);
  const Index end = count - as_row((count - begin) % kSweepElements);
  part(loops.run, 0, begin);
  part(unaligned_bytes % itemsize == 0 ? loops.stream : loops.run, begin, end);
  part(loops.run, end, count);
}

}  // namespace transom
