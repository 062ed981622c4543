// A tile of results is a matrix to the micro-kernels, with either a row or a column per result. One
// whose elements do not lie like that is gathered first.

#include "drivers/reduce.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "core/pool.h"
#include "drivers/copy.h"

namespace transom {
namespace {

enum Operand { kX, kValues, kIndices, kWithinChunk };

// The totals of a tile stay in the first-level cache.
constexpr Index kTotalsBytes = 16 << 10;
// Except where threads share a tile's phases, for which whole rows matter more.
constexpr Index kSharedTotalsBytes = 32 << 10;
constexpr Index kGatheredBytes = 32 << 10;
// Long enough for each of the micro-kernel's streams to get going.
constexpr Index kRowTileBytes = 256 << 10;
// A tile with less than this is not worth its set-up; it is gathered with its neighbours.
constexpr Index kLeastTileBytes = 1024;
// Folding along a row ends with folding a vector's lanes, which shorter rows do not pay for.
constexpr Index kLeastRowLength = 8;
// Down a column, row i belongs to phase i mod p. Each phase is folded, and then the phases are
// merged. With few columns, p adjacent rows then make one wide row. The phases of a float sum are
// its partial sums, and up to `kLeastPhasedRows` its order is just a fold in halves.
constexpr Index kLeastPhasedRows = 2 * kPartials + 1;
constexpr Index kJoinedRowElements = 128;
constexpr Index kJoinedRowBytes = 64 << 10;
// From here on, merging the phases is too little of the work to need threads.
constexpr Index kLeastSharedRows = 16 * kPartials;

Nest joined(Nest outer, const Nest& inner) {
  for (const Axis& axis : inner) outer.push(axis);
  return outer;
}

Index least_stride(const Nest& nest) {
  Index least = PTRDIFF_MAX;
  for (const Axis& axis : nest) {
    if (axis.strides[kX] != 0) least = std::min(least, std::abs(axis.strides[kX]));
  }
  return least;
}

}  // namespace

Fold::Fold(const Target& target, std::string_view name, Type input, Type total, f32 scale,
           s32 zero_point)
    : kernel(&target.find<FoldLoops>(name, {input, total})),
      merge(kernel->finds_index
                ? nullptr
                : &target.find<FoldLoops>(name.starts_with("sum") ? "sum" : name, {total, total})),
      scale(scale),
      zero_point(zero_point) {}

class Reduce::Job {
 public:
  Job(const Reduce& reduce, const Nest& kept, const Nest& reduced, Byte* const* operands)
      : reduce_(reduce),
        copy_(*reduce.target_.copy),
        kernel_(*reduce.fold_.kernel),
        operands_(operands),
        kept_(kept),
        reduced_(reduced),
        count_(reduced.size()),
        itemsize_(size_of(kernel_.input)),
        total_size_(size_of(kernel_.total)),
        rounds_(kernel_.in_halves) {
    kept_.sort_by(kX);
    kept_.collapse();
    if (!kernel_.finds_index) reduced_.sort_by(kX);
    reduced_.collapse();
    require(!rounds_ || count_ == 0 ||
                (reduced_.rank() <= 1 && (reduce.in_pairs_ || count_ <= kBlockTerms)),
            "floats are folded block by block");
    row_per_result_ = choose_rows();
    if (shares_phases())
      phase_windows_ =
          reduce.target_.windows(bytes(), std::min<Index>(reduce.target_.threads, kPartials));
  }

  Index run() const {
    const Target& target = reduce_.target_;
    if (phase_windows_ > 1) {
      const Index columns = kept_.innermost().size;
      const Index pieces = divide_up(columns * total_size_, kSharedTotalsBytes);
      const Tiling tiling(kept_, row_extents(kept_, divide_up(columns, pieces)));
      tiling.for_each(0, tiling.count(), [&](const Tile& tile) { compute(tile); });
      return phase_windows_;
    }
    if (are_small_planes(kept_)) note_path("small planes");
    // Wide tiles read memory best, so they are narrowed only as far as the threads need.
    const Index wanted = std::min<Index>(target.windows(bytes(), kept_.size()), 2 * target.threads);
    const Index room = std::min(
        kTotalsBytes / total_size_,
        round_up(divide_up(kept_.size(), wanted), row_per_result_ ? 1 : kLeastRowElements));
    const Tiling tiling(kept_, row_per_result_ ? row_tile(room) : column_tile(room));
    return parallel_ranges(target.threads, target.windows(bytes(), tiling.count()), tiling.count(),
                           [&](Index begin, Index end) {
                             tiling.for_each(begin, end, [&](const Tile& tile) { compute(tile); });
                           });
  }

 private:
  struct Buffers {
    alignas(kCacheLineBytes) Byte totals[kSharedTotalsBytes + kSlackBytes];
    alignas(kCacheLineBytes) Byte indices[kTotalsBytes + kSlackBytes];
    alignas(kCacheLineBytes) Byte results[4 * kTotalsBytes + kSlackBytes];
  };

  Index bytes() const { return kept_.size() * (count_ * itemsize_ + total_size_); }

  // A float sum cannot be cut into short chunks. Where it has few tiles, each thread takes some
  // phases of all, since whole rows read faster than narrow tiles.
  bool shares_phases() const {
    const Axis columns = kept_.innermost();
    return rounds_ && !row_per_result_ && count_ >= kLeastSharedRows &&
           kPartials * columns.size * total_size_ > kJoinedRowBytes &&
           columns_are_direct(columns) &&
           kept_.size() * total_size_ < 2 * reduce_.target_.threads * kTotalsBytes;
  }

  bool choose_rows() const {
    if (reduce_.in_pairs_) return true;
    if (count_ < std::max(kernel_.least_columns, kLeastRowLength)) return false;
    const bool few_columns = kept_.innermost().size < kernel_.least_columns;
    return least_stride(reduced_) <= least_stride(kept_) || (kernel_.finds_index && few_columns);
  }

  Index bytes_per_result() const { return std::max<Index>(count_, 1) * itemsize_; }

  Extents row_tile(Index room) const {
    if (reduced_.is_dense(kX, itemsize_) &&
        kept_.innermost().size * bytes_per_result() >= kLeastTileBytes) {
      return row_extents(
          kept_,
          std::min(room, round_up(divide_up(kRowTileBytes, bytes_per_result()), kFoldStreams)));
    }
    // Results that share cache lines are gathered together.
    const Index sharing = kCacheLineBytes / std::min(least_stride(kept_), kCacheLineBytes);
    return fill_extents(kept_,
                        std::min(room, std::max(kGatheredBytes / bytes_per_result(), sharing)));
  }

  Extents column_tile(Index room) const {
    const Axis columns = kept_.innermost();
    if (columns_are_direct(columns) && columns.size * bytes_per_result() >= kLeastTileBytes &&
        !are_small_planes(kept_)) {
      return row_extents(kept_, room);
    }
    return fill_extents(kept_, std::min(room, std::max(kGatheredBytes / bytes_per_result(),
                                                       kCacheLineBytes / itemsize_)));
  }

  bool columns_are_direct(const Axis& columns) const {
    if (reduced_.rank() > 1 || (columns.size > 1 && columns.strides[kX] != itemsize_)) return false;
    return columns.size >= kernel_.least_columns ||
           joins_rows(columns.size, reduced_.innermost().strides[kX]);
  }

  // Whether the last two axes of the results come from small dense matrices that follow each other,
  // as the images of NCHW do.
  bool are_small_planes(const Nest& results) const {
    if (!rounds_ || row_per_result_ || results.rank() < 2 || count_ >= kLeastPhasedRows)
      return false;
    const Axis columns = results.innermost();
    const Index pitch = columns.size * itemsize_;
    return reduced_.rank() == 1 && count_ > 0 && 2 * columns.size >= kernel_.least_columns &&
           columns.strides[kX] == itemsize_ && reduced_[0].strides[kX] == pitch &&
           results[results.rank() - 2].strides[kX] == count_ * pitch &&
           2 * count_ * pitch <= kGatheredBytes;
  }

  Index phases(Index columns, bool joining) const {
    if (count_ < kLeastPhasedRows || kernel_.finds_index) return 1;
    if (rounds_) return kPartials;
    if (!joining) return 1;
    return std::min<Index>(std::bit_ceil<u64>(divide_up(kJoinedRowElements, columns)),
                           kLeastPhasedRows / 2);
  }

  bool joins_rows(Index columns, Index pitch) const {
    const Index count = phases(columns, true);
    return count > 1 && pitch == columns * itemsize_ &&
           count * columns * total_size_ <= kJoinedRowBytes;
  }

  void compute(const Tile& tile) const {
    Nest results = tile.nest;
    results.collapse();
    const Index count = results.size();
    const Axis line = results.innermost();
    const bool is_direct =
        results.rank() <= 1 &&
        (row_per_result_ ? reduced_.is_dense(kX, itemsize_) : columns_are_direct(line));

    const Index gathered_bytes = is_direct ? 0 : count * count_ * itemsize_ + kSlackBytes;
    const Index phase_bytes =
        row_per_result_ ? 0 : (kPartials + kHalvedRows) * count * total_size_ + 2 * kSlackBytes;
    const Scratch scratch(sizeof(Buffers) + round_up(phase_bytes, kCacheLineBytes) +
                          gathered_bytes);
    Buffers& buffers = *reinterpret_cast<Buffers*>(scratch.data());
    Byte* const partials = scratch.data() + sizeof(Buffers);
    Byte* const gathered = partials + round_up(phase_bytes, kCacheLineBytes);
    FoldBlock block{operands_[kX] + tile.place.offset(kX),
                    0,
                    0,
                    0,
                    buffers.totals,
                    reinterpret_cast<s32*>(buffers.indices),
                    true,
                    reduce_.fold_.scale,
                    reduce_.fold_.zero_point};
    block.rows = row_per_result_ ? count : count_;
    block.columns = row_per_result_ ? count_ : count;
    block.pitch = (row_per_result_ ? line : reduced_.innermost()).strides[kX];
    const bool is_stacked = results.rank() == 2 && are_small_planes(results);
    if (!is_direct && !is_stacked) {
      const Nest matrix = row_per_result_ ? joined(results, reduced_) : joined(reduced_, results);
      if (count_ > 0) gather(copy_, matrix, kX, itemsize_, gathered, block.x);
      block.x = gathered;
      block.pitch = block.columns * itemsize_;
    }
    if (row_per_result_) {
      (reduce_.in_pairs_ ? kernel_.in_pairs : kernel_.along_rows)(block);
    } else if (is_stacked) {
      fold_planes(block, results[0].size, partials, gathered);
    } else {
      fold_columns(block, partials);
    }

    if (reduce_.finish_) store_values(results, tile, buffers);
    if (reduce_.starts_) locate_in_chunks(results, tile, block.indices);
    if (kernel_.finds_index) {
      scatter(copy_, results, kIndices, sizeof(s32),
              operands_[kIndices] + tile.place.offset(kIndices), buffers.indices);
    }
  }

  void fold_columns(FoldBlock block, Byte* partials) const {
    const bool joining = joins_rows(block.columns, block.pitch);
    const Index count = phases(block.columns, joining), pitch = block.columns * total_size_;
    const FoldLoops* kernel = &kernel_;
    if (count > 1) {
      if (joining) {
        fold_joined(block, count, partials);
      } else {
        fold_phases(kernel_.down_columns, block, count, partials, phase_windows_);
      }
      block = with_rows(block, partials, count, pitch);
      kernel = reduce_.fold_.merge;
    }
    if (!rounds_) return fold(kernel->down_columns, block);
    if (block.rows > kHalvedRows) {
      const Index left = std::bit_ceil<u64>(block.rows) / kHalvedRows;
      Byte* const halved = partials + (count > 1) * (count * pitch + kSlackBytes);
      fold_phases(kernel->in_halves, block, left, halved);
      block = with_rows(block, halved, left, pitch);
      kernel = reduce_.fold_.merge;
    }
    fold(kernel->in_halves, block);
  }

  // Narrow rows are overrun into what follows, so the last plane is read from a copy in `spare`.
  void fold_planes(const FoldBlock& block, Index planes, Byte* halved, Byte* spare) const {
    const Index left = divide_up(std::bit_ceil<u64>(block.rows), kHalvedRows);
    const Index pitch = block.columns * total_size_, plane_pitch = block.rows * block.pitch;
    std::memcpy(spare, block.x + (planes - 1) * plane_pitch, plane_pitch);
    for (Index phase = 0; phase < left; ++phase) {
      FoldBlock own = with_rows(block, block.x + phase * block.pitch,
                                divide_up(block.rows - phase, left), left * block.pitch);
      own.columns /= planes;
      own.totals = left > 1 ? halved + phase * pitch : block.totals;
      own.planes = planes - 1;
      own.plane_pitch = plane_pitch;
      kernel_.in_halves(own);
      own.x = spare + phase * block.pitch;
      own.totals += own.planes * own.columns * total_size_;
      own.planes = 1;
      kernel_.in_halves(own);
    }
    if (left > 1) fold(reduce_.fold_.merge->in_halves, with_rows(block, halved, left, pitch));
  }

  using Loop = void (*)(const FoldBlock&);

  static FoldBlock with_rows(FoldBlock block, const Byte* x, Index rows, Index pitch) {
    block.x = x;
    block.rows = rows;
    block.pitch = pitch;
    return block;
  }

  // Rows of too few columns lie in scratch memory by now, which may be overrun.
  void fold(Loop loop, FoldBlock block) const {
    block.columns = std::max(block.columns, kernel_.least_columns);
    loop(block);
  }

  void fold_phases(Loop loop, const FoldBlock& block, Index count, Byte* totals,
                   Index windows = 1) const {
    parallel_ranges(reduce_.target_.threads, windows, count, [&](Index begin, Index end) {
      for (Index phase = begin; phase < end; ++phase) {
        FoldBlock own = with_rows(block, block.x + phase * block.pitch,
                                  divide_up(block.rows - phase, count), count * block.pitch);
        own.totals = totals + phase * block.columns * total_size_;
        fold(loop, own);
      }
    });
  }

  void fold_joined(const FoldBlock& block, Index count, Byte* totals) const {
    FoldBlock wide = with_rows(block, block.x, block.rows / count, count * block.pitch);
    wide.columns *= count;
    wide.totals = totals;
    fold(kernel_.down_columns, wide);

    FoldBlock rest = with_rows(wide, wide.x + wide.rows * wide.pitch, 1, 0);
    rest.columns = block.rows % count * block.columns;
    rest.fresh = false;
    if (rest.columns >= kernel_.least_columns) return kernel_.down_columns(rest);
    // Less than a vector is left over, so it is folded where overrunning does no harm.
    Byte terms[kSlackBytes] = {}, held[kSlackBytes];
    std::memcpy(terms, rest.x, rest.columns * itemsize_);
    std::memcpy(held, totals, sizeof held);
    rest.x = terms;
    rest.totals = held;
    fold(kernel_.down_columns, rest);
    std::memcpy(totals, held, rest.columns * total_size_);
  }

  void store_values(const Nest& results, const Tile& tile, Buffers& buffers) const {
    const RowOperation& finish = *reduce_.finish_;
    const Byte* const totals = buffers.totals;
    Byte* const to = operands_[kValues] + tile.place.offset(kValues);
    const Index count = results.size(), itemsize = finish.itemsize(0);
    if (count >= kLeastRowElements && results.is_dense(kValues, itemsize))
      return finish.run(&totals, to, count);
    finish.run(&totals, buffers.results, std::max(count, kLeastRowElements));
    scatter(copy_, results, kValues, itemsize, to, buffers.results);
  }

  // Turns the number of each winning chunk into the index of the element that won in it.
  void locate_in_chunks(const Nest& results, const Tile& tile, s32* indices) const {
    const auto [chunks, chunk_elements, axis_elements] = *reduce_.starts_;
    const Byte* const within = operands_[kWithinChunk] + tile.place.offset(kWithinChunk);
    Cursor result(results, 0);
    for (s32& index : std::span(indices, results.size())) {
      s32 offset;
      std::memcpy(
          &offset,
          within + result.offset(kWithinChunk) + Cursor(reduced_, index).offset(kWithinChunk),
          sizeof offset);
      index = static_cast<s32>(index / chunks * axis_elements + index % chunks * chunk_elements +
                               offset);
      result.advance();
    }
  }

  const Reduce& reduce_;
  const CopyLoops& copy_;
  const FoldLoops& kernel_;
  Byte* const* operands_;
  Nest kept_, reduced_;
  Index count_, itemsize_, total_size_;
  bool rounds_, row_per_result_;
  Index phase_windows_ = 1;
};

Reduce::Reduce(const Target& target, const Fold& fold, const std::vector<int>& axes, bool in_pairs,
               std::optional<RowOperation> finish, std::optional<ChunkStarts> starts)
    : target_(target), fold_(fold), in_pairs_(in_pairs), finish_(finish), starts_(starts) {
  for (const int axis : axes) {
    require(axis >= 0 && axis < kMaxRank, "no such axis");
    reduced_axes_ |= 1u << axis;
  }
  require(!in_pairs || fold.kernel->in_pairs, "these are no totals of blocks");
  require(finish || fold.kernel->finds_index, "totals need finishing");
  require(!finish ||
              (finish->operand_count() == 2 && finish->itemsize(1) == size_of(fold.kernel->total) &&
               finish->itemsize(0) <= 4 * finish->itemsize(1)),
          "the finish does not take these totals");
  require(!starts || (fold.kernel->finds_index && starts->chunks > 0),
          "only indices lie in chunks");
}

Index Reduce::run(Arrays inputs, Arrays outputs) const {
  const bool finds_index = fold_.kernel->finds_index;
  require(inputs.size() == 1u + starts_.has_value() &&
              outputs.size() == 0u + finish_.has_value() + finds_index,
          "wrong operand count");
  const Array& x = inputs[0];
  require(reduced_axes_ >> x.rank == 0, "no such axis");
  const Array* const arrays[] = {&x, finish_ ? &outputs.front() : nullptr,
                                 finds_index ? &outputs.back() : nullptr,
                                 starts_ ? &inputs[1] : nullptr};
  const Index itemsizes[] = {size_of(fold_.kernel->input), finish_ ? finish_->itemsize(0) : 0,
                             sizeof(s32), sizeof(s32)};

  Axis axes[kMaxRank] = {};
  Byte* operands[std::size(arrays)] = {};
  for (int operand : {kX, kValues, kIndices, kWithinChunk}) {
    if (!arrays[operand]) continue;
    const Array& array = *arrays[operand];
    require(array.itemsize == itemsizes[operand], "an operand has the wrong type");
    operands[operand] = array.data;
    const bool is_output = operand == kValues || operand == kIndices,
               keeps_axes = array.rank == x.rank;
    require(keeps_axes || (is_output && array.rank == x.rank - std::popcount(reduced_axes_)),
            "an operand has the wrong rank");
    for (int axis = 0, own = 0; axis < x.rank; ++axis) {
      const bool is_folded = is_output && (reduced_axes_ >> axis & 1);
      if (is_folded && !keeps_axes) continue;
      require(array.shape[own] == (is_folded ? 1 : x.shape[axis]),
              "an operand has the wrong shape");
      axes[axis].size = x.shape[axis];
      axes[axis].strides[operand] = is_folded ? 0 : array.strides[own];
      ++own;
    }
  }
  Nest kept, reduced;
  for (int axis = 0; axis < x.rank; ++axis)
    (reduced_axes_ >> axis & 1 ? reduced : kept).push(axes[axis]);
  if (kept.size() == 0) return 1;
  require(!finds_index || (reduced.size() > 0 && reduced.size() <= INT32_MAX),
          "there is no such index");
  return Job(*this, kept, reduced, operands).run();
}

}  // namespace transom
