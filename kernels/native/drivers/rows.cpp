// Row kernels know only dense rows. An operand whose part of a block is not dense passes through a
// small buffer. So one loop per operation serves every layout, and short rows are joined.

#include "drivers/rows.h"

#include <algorithm>
#include <span>

#include "drivers/copy.h"

namespace transom {
namespace {

// All operands' buffers fit the first-level cache together.
constexpr Index kBufferBytes = 4096;
// Where no buffer is needed, blocks only have to be small enough to share out evenly.
constexpr Index kUnbufferedBlockBytes = 32 << 10;
constexpr Index kStreamedBlockBytes = 128 << 10;
// Below this, copying rows together is cheaper than a call for each.
constexpr Index kShortRowBytes = 128;
// Short enough that loads and streaming stores overlap in time.
constexpr Index kStreamedPieceBytes = 512;

static_assert(kMaxMapInputs < kMaxOperands);

const RowKernel* find_kernel(const MicroKernels& micro, std::string_view name,
                             const std::vector<Type>& inputs, Type output) {
  for (const RowKernel* const* list = micro.row_kernels; *list; ++list) {
    for (const RowKernel* kernel = *list; kernel->name; ++kernel) {
      const std::span types(kernel->inputs, kernel->input_count);
      if (kernel->output == output && std::ranges::equal(types, inputs) && kernel->name == name) {
        return kernel;
      }
    }
  }
  throw std::invalid_argument("no row kernel has that name and those types");
}

template <class Values, class T, size_t N>
void assign(T (&to)[N], const Values& values) {
  require(values.size() <= N, "too many constants");
  std::copy(values.begin(), values.end(), to);
}

Extents choose_block(const RowOperation& operation, const Nest& nest, bool streaming) {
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
  const Index unbuffered = streaming ? kStreamedBlockBytes : kUnbufferedBlockBytes;
  return row_extents(nest, rows_are_dense ? unbuffered / widest : room);
}

}  // namespace

RowOperation::RowOperation(const Target& target, std::string_view name,
                           const std::vector<Type>& inputs, Type output,
                           const std::vector<f32>& floats, const std::vector<s64>& integers,
                           std::string_view table)
    : micro_(target.micro), kernel_(find_kernel(*micro_, name, inputs, output)) {
  assign(constants_.floats, floats);
  assign(constants_.integers, integers);
  assign(constants_.table, table);
}

struct RowBlocks::Buffer {
  // What it holds, so that a broadcast input is not copied again for every block.
  const Byte* source = nullptr;
  unsigned clipped = 0;
  alignas(kCacheLineBytes) Byte bytes[kBufferBytes];
};

RowBlocks::RowBlocks(const RowOperation& operation, const Nest& nest, Byte* const* operands,
                     bool streaming)
    : operation_(operation),
      operands_(operands),
      tiling_(nest, choose_block(operation, nest, streaming)),
      streaming_(streaming) {}

void RowBlocks::compute(Index begin, Index end) const {
  Buffer buffers[kMaxOperands];
  tiling_.for_each(begin, end, [&](const Tile& tile) { compute(tile, buffers); });
  if (streaming_) operation_.micro().finish_streaming();
}

void RowBlocks::compute(const Tile& tile, Buffer* buffers) const {
  const Index count = tile.nest.size(), padded = std::max(count, kLeastRowElements);
  const auto start = [&](int operand) { return operands_[operand] + tile.place.offset(operand); };
  const auto is_direct = [&](int operand) {
    return count == padded && tile.nest.is_dense(operand, operation_.itemsize(operand));
  };

  const Byte* inputs[kMaxMapInputs];
  for (int operand = 1; operand < operation_.operand_count(); ++operand) {
    inputs[operand - 1] = start(operand);
    if (is_direct(operand)) continue;
    Buffer& buffer = buffers[operand];
    inputs[operand - 1] = buffer.bytes;
    if (buffer.source == start(operand) && buffer.clipped == tile.clipped) continue;
    buffer.source = start(operand);
    buffer.clipped = tile.clipped;
    const Index itemsize = operation_.itemsize(operand);
    if (count < padded) std::fill_n(buffer.bytes, padded * itemsize, 0);
    gather(operation_.micro(), tile.nest, operand, itemsize, buffer.bytes, buffer.source);
  }

  Byte* const results = buffers[0].bytes;
  if (!is_direct(0)) {
    operation_.run(inputs, results, padded);
    scatter(operation_.micro(), tile.nest, 0, operation_.itemsize(0), start(0), results);
  } else if (streaming_ && count * operation_.itemsize(0) >= 2 * kStreamedPieceBytes) {
    stream(inputs, start(0), count, results);
  } else {
    operation_.run(inputs, start(0), count);
  }
}

void RowBlocks::stream(const Byte* const* inputs, Byte* out, Index count, Byte* buffer) const {
  const Index itemsize = operation_.itemsize(0), step = kStreamedPieceBytes / itemsize;
  // Pieces meet at the edges of cache lines. The first and the last take what is left over.
  const Index head = -reinterpret_cast<std::uintptr_t>(out) % kCacheLineBytes / itemsize;
  const Index pieces = (count - head) / step;
  const auto compute_piece = [&](Index piece) {
    const Index begin = piece ? head + piece * step : 0;
    const Index end = piece + 1 < pieces ? head + (piece + 1) * step : count;
    const Byte* parts[kMaxMapInputs];
    for (int operand = 1; operand < operation_.operand_count(); ++operand) {
      parts[operand - 1] = inputs[operand - 1] + begin * operation_.itemsize(operand);
    }
    operation_.run(parts, buffer, end - begin);
    operation_.micro().stream_bytes(out + begin * itemsize, buffer, (end - begin) * itemsize);
  };
  // Taking turns between the halves keeps more reads in flight.
  const Index half = divide_up(pieces, 2);
  for (Index piece = 0; piece < half; ++piece) {
    compute_piece(piece);
    if (piece + half < pieces) compute_piece(piece + half);
  }
}

}  // namespace transom
