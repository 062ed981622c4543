#include "drivers/lines.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "core/pool.h"
#include "drivers/copy.h"

namespace transom {
namespace {

enum Operand { kX, kOut, kIndices };

constexpr Index kTileBytes = 32 << 10;

// A tile of one operand as a micro-kernel sees it.
struct Matrix {
  Byte* data;
  Index pitch;
};

// The lines of an input and of its outputs, whose lengths may differ from the input's.
class Lines {
 public:
  Lines(const Target& target, Arrays inputs, Arrays outputs, int axis,
        std::initializer_list<Index> itemsizes)
      : target_(target), count_(static_cast<int>(itemsizes.size())) {
    require(inputs.size() == 1 && std::ssize(outputs) == count_ - 1, "wrong operand count");
    const Array& x = inputs[0];
    require(axis >= 0 && axis < x.rank, "no such axis");
    for (int position = 0; position < x.rank; ++position)
      kept_.push({position == axis ? 1 : x.shape[position], {}});
    for (int operand = 0; operand < count_; ++operand) {
      const Array& array = operand ? outputs[operand - 1] : x;
      require(array.itemsize == itemsizes.begin()[operand], "an operand has the wrong type");
      require(array.rank == x.rank, "an operand has the wrong rank");
      for (int position = 0; position < x.rank; ++position) {
        require(position == axis || array.shape[position] == x.shape[position],
                "an operand has the wrong shape");
        kept_[position].strides[operand] = array.strides[position];
      }
      arrays_[operand] = &array;
      lines_[operand] = {array.shape[axis], {}};
      lines_[operand].strides[operand] = array.strides[axis];
    }
    kept_.sort_by(kX);
    kept_.collapse();
  }

  Index length(int operand) const { return lines_[operand].size; }

  // Calls `compute(count, matrices)` for tiles of `count` lines. Each line is a dense row, or with
  // `as_columns` a column, in which case the rows may be overrun up to `kLeastRowElements`.
  template <class Compute>
  Index run(bool as_columns, int cost, const Compute& compute) const {
    if (kept_.size() == 0 || length(kOut) == 0) return 1;
    const Index line_bytes = length(kX) * arrays_[kX]->itemsize;
    const Index work = kept_.size() * line_bytes * cost;
    // Lines that share cache lines are gathered together.
    const bool is_across = lines_[kX].strides[kX] != arrays_[kX]->itemsize;
    const Index room =
        std::max(kTileBytes / line_bytes, is_across ? kCacheLineBytes / arrays_[kX]->itemsize : 1);
    const Tiling tiling(
        kept_, fill_extents(kept_, std::min(room, divide_up(kept_.size(),
                                                            target_.windows(work, kept_.size())))));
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

 private:
  // Gives each operand whose tile does not lie as a matrix a dense stand-in.
  class Staging {
   public:
    Staging(const Lines& lines, const Tile& tile, bool as_columns, Matrix* matrices)
        : lines_(lines), tile_(tile), as_columns_(as_columns), scratch_(staged_bytes()) {
      Byte* free = scratch_.data();
      for (int operand = 0; operand < lines.count_; ++operand) {
        const Index itemsize = lines.arrays_[operand]->itemsize;
        const Nest layout = layout_of(operand);
        const Index columns = as_columns ? tile.nest.size() : lines.length(operand);
        const Index rows = layout.size() / columns;
        if (lies_as_matrix(operand, &matrices[operand].pitch)) {
          matrices[operand].data = start(operand);
          continue;
        }
        matrices[operand] = {stages_[operand] = free, padded(columns) * itemsize};
        free += round_up(rows * matrices[operand].pitch, kCacheLineBytes);
        if (operand != kX) continue;
        if (padded(columns) > columns) std::fill(stages_[kX], free, 0);
        copy(kX, kFrom, stages_[kX], start(kX));
      }
    }

    void store_outputs() const {
      for (int operand = kOut; operand < lines_.count_; ++operand) {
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
      Nest kept = tile_.nest;
      kept.collapse();
      const Axis &line = lines_.lines_[operand], across = kept.innermost();
      const Axis& columns = as_columns_ ? across : line;
      *pitch = (as_columns_ ? line : across).strides[operand];
      return kept.rank() <= 1 && padded(columns.size) == columns.size &&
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
    Scratch scratch_;
    Byte* stages_[kMaxOperands] = {};
  };

  const Target& target_;
  int count_;
  const Array* arrays_[kMaxOperands];
  Axis lines_[kMaxOperands];
  Nest kept_;
};

// The best `k` of a line so far. A rank is a key above an inverted index, so ranks never tie.
class Leaders {
 public:
  Leaders(const RankingLoops& loops, Index k) : loops_(loops), k_(k) {
    ranks_.reserve(k <= kMostSorted ? k + 1 : 2 * k);
  }

  void clear() {
    ranks_.clear();
    has_threshold_ = false;
  }

  // Takes the keys of the elements from `first` on.
  void offer(const s32* keys, Index count, Index first) {
    if (first == 0 && k_ <= kMostScreened) screen(keys, count);
    for (Index at = 0; at < count; ++at) {
      if (has_threshold_ && (at = loops_.first_above(keys, at, count, threshold_)) == count) return;
      add(s64{keys[at]} << 32 | static_cast<u32>(~(first + at)));
    }
  }

  void sort() {
    if (k_ <= kMostSorted) return;
    prune();
    std::sort(ranks_.begin(), ranks_.end(), std::greater());
  }

  s32 index(Index place) const { return static_cast<s32>(~ranks_[place]); }

 private:
  // Few leaders are kept in order. Many are pruned in bulk, which takes constant time for each.
  static constexpr Index kMostSorted = 32;
  static constexpr Index kMostScreened = kLeastRowElements * 3 / 4;

  // A threshold from the start spares the many early elements that would lead only for a while.
  void screen(const s32* keys, Index count) {
    if (count < 2 * kLeastRowElements) return;
    const s32 reached = loops_.reached_by(keys, count - count % kLeastRowElements, k_);
    has_threshold_ = reached > INT32_MIN;
    if (has_threshold_) threshold_ = reached - 1;
  }

  void add(s64 rank) {
    ranks_.push_back(rank);
    Index place = std::ssize(ranks_) - 1;
    if (k_ > kMostSorted) return place + 1 == 2 * k_ ? prune() : void();
    for (; place > 0 && ranks_[place - 1] < rank; --place) ranks_[place] = ranks_[place - 1];
    ranks_[place] = rank;
    if (std::ssize(ranks_) >= k_) keep_first_k();
  }

  void prune() {
    std::nth_element(ranks_.begin(), ranks_.begin() + k_ - 1, ranks_.end(), std::greater());
    keep_first_k();
  }

  void keep_first_k() {
    ranks_.erase(ranks_.begin() + k_, ranks_.end());
    threshold_ = static_cast<s32>(ranks_.back() >> 32);
    has_threshold_ = true;
  }

  const RankingLoops& loops_;
  Index k_;
  std::vector<s64> ranks_;
  // A later element must have a higher key to get in.
  s32 threshold_ = 0;
  bool has_threshold_ = false;
};

void rank_line(const RowOperation& make_keys, const Byte* line, Index length, Leaders& leaders) {
  constexpr Index kPiece = 1024;
  const Index itemsize = make_keys.itemsize(1);
  s32 keys[kPiece + kLeastRowElements];
  Byte padded[kSlackBytes] = {};
  leaders.clear();
  for (Index first = 0; first < length; first += kPiece) {
    const Index count = std::min(kPiece, length - first);
    const Byte* piece = line + first * itemsize;
    if (count < kLeastRowElements)
      piece = static_cast<Byte*>(std::memcpy(padded, piece, count * itemsize));
    make_keys.run(&piece, reinterpret_cast<Byte*>(keys), std::max(count, kLeastRowElements));
    leaders.offer(keys, count, first);
  }
  leaders.sort();
}

}  // namespace

Softmax::Softmax(const Target& target, Type type, int axis, f32 beta, f32 out_factor,
                 s32 zero_point, const std::vector<s32>& weights)
    : target_(target),
      loops_(target.find<SoftmaxLoops>("softmax")),
      type_(type),
      axis_(axis),
      constants_{beta, out_factor, zero_point, {}} {
  require(type == Type::F32 || (size_of(type) == 1 && weights.size() == 256),
          "softmax takes f32, or 8 bits and a table");
  if (type != Type::F32) std::copy(weights.begin(), weights.end(), constants_.weights);
}

Index Softmax::run(Arrays inputs, Arrays outputs) const {
  constexpr int kCost = 8;
  const Lines lines(target_, inputs, outputs, axis_, {size_of(type_), size_of(type_)});
  const Index length = lines.length(kX);
  require(lines.length(kOut) == length, "an operand has the wrong shape");
  // The length alone decides this, and with it the order of a float sum.
  const bool as_columns = type_ == Type::F32 && length < kLeastRowElements;
  const SoftmaxLoops& kernels = loops_;
  const SoftmaxFunction kernel = type_ == Type::U8   ? kernels.along_rows_u8
                                 : type_ == Type::S8 ? kernels.along_rows_s8
                                 : as_columns        ? kernels.down_columns_f32
                                                     : kernels.along_rows_f32;
  return lines.run(as_columns, kCost, [&](Index count, const Matrix* matrices) {
    const Matrix &x = matrices[kX], &out = matrices[kOut];
    const Index rows = as_columns ? length : count;
    const Index columns = as_columns ? std::max(count, kLeastRowElements) : length;
    kernel({x.data, out.data, rows, columns, x.pitch, out.pitch}, constants_);
  });
}

TopK::TopK(const Target& target, const RowOperation& keys, int axis)
    : target_(target), loops_(target.find<RankingLoops>("ranking")), keys_(keys), axis_(axis) {
  require(keys.operand_count() == 2 && keys.itemsize(0) == sizeof(s32), "keys are s32");
}

Index TopK::run(Arrays inputs, Arrays outputs) const {
  constexpr int kCost = 4;
  const Index itemsize = keys_.itemsize(1);
  const Lines lines(target_, inputs, outputs, axis_, {itemsize, itemsize, sizeof(s32)});
  const Index length = lines.length(kX), k = lines.length(kOut);
  require(k <= length && length <= INT32_MAX && lines.length(kIndices) == k,
          "an operand has the wrong shape");
  return lines.run(false, kCost, [&](Index count, const Matrix* matrices) {
    Leaders leaders(loops_, k);
    for (Index row = 0; row < count; ++row) {
      const auto line = [&](int operand) {
        return matrices[operand].data + row * matrices[operand].pitch;
      };
      rank_line(keys_, line(kX), length, leaders);
      for (Index place = 0; place < k; ++place) {
        const s32 index = leaders.index(place);
        std::memcpy(line(kOut) + place * itemsize, line(kX) + index * itemsize, itemsize);
        std::memcpy(line(kIndices) + place * sizeof index, &index, sizeof index);
      }
    }
  });
}

}  // namespace transom
