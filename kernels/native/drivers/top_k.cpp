#include "drivers/top_k.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>

#include "drivers/lines.h"

namespace transom {
namespace {

enum Operand { kX, kOut, kIndices };

// The best `k` of a line so far. A rank is a key above an inverted index, so ranks never tie.
template <class Key>
class Best {
  using Rank = std::conditional_t<sizeof(Key) == 4, s64, __int128>;

 public:
  Best(const RankingLoops<Key>& loops, Index k) : loops_(loops), k_(k) {
    ranks_.reserve(k <= kMostSorted ? k + 1 : 2 * k);
  }

  void clear() {
    ranks_.clear();
    has_threshold_ = false;
  }

  // Takes the keys of the elements from `first` on.
  void offer(const Key* keys, Index count, Index first) {
    if (first == 0 && k_ <= kMostScreened) screen(keys, count);
    for (Index at = 0; at < count; ++at) {
      if (has_threshold_ && (at = loops_.first_above(keys, at, count, threshold_)) == count) return;
      add(Rank{keys[at]} << 32 | static_cast<u32>(~(first + at)));
    }
  }

  void sort() {
    if (k_ <= kMostSorted) return;
    prune();
    std::sort(ranks_.begin(), ranks_.end(), std::greater());
  }

  s32 index(Index place) const { return static_cast<s32>(~ranks_[place]); }

 private:
  // A few are kept in order. Many are pruned in bulk, which takes constant time for each.
  static constexpr Index kMostSorted = 32;
  static constexpr Index kMostScreened = kLeastRowElements * 3 / 4;

  // A threshold from the start spares the many early elements that would be kept only for a while.
  void screen(const Key* keys, Index count) {
    if (count < 2 * kLeastRowElements) return;
    const Key reached = loops_.reached_by(keys, count - count % kLeastRowElements, k_);
    has_threshold_ = reached > std::numeric_limits<Key>::min();
    if (has_threshold_) threshold_ = reached - 1;
  }

  void add(Rank rank) {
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
    threshold_ = static_cast<Key>(ranks_.back() >> 32);
    has_threshold_ = true;
  }

  const RankingLoops<Key>& loops_;
  Index k_;
  std::vector<Rank> ranks_;
  // A later element must have a higher key to get in.
  Key threshold_ = 0;
  bool has_threshold_ = false;
};

template <class Key>
void rank_line(const RowOperation& make_keys, const Byte* line, Index length, Best<Key>& best) {
  constexpr Index kPiece = 1024;
  const Index itemsize = make_keys.itemsize(1);
  Key keys[kPiece + kLeastRowElements];
  Byte padded[kLeastRowElements * sizeof(Key)] = {};
  best.clear();
  for (Index first = 0; first < length; first += kPiece) {
    const Index count = std::min(kPiece, length - first);
    const Byte* piece = line + first * itemsize;
    if (count < kLeastRowElements)
      piece = static_cast<Byte*>(std::memcpy(padded, piece, count * itemsize));
    make_keys.run(&piece, reinterpret_cast<Byte*>(keys), std::max(count, kLeastRowElements));
    best.offer(keys, count, first);
  }
  best.sort();
}

}  // namespace

TopK::TopK(const Target& target, const RowOperation& keys, int axis)
    : target_(target),
      loops_(&target.find<RankingLoops<s32>>("top_k", {Type::S32}),
             &target.find<RankingLoops<s64>>("top_k", {Type::S64})),
      keys_(keys),
      axis_(axis) {
  require(keys.operand_count() == 2 && keys.itemsize(0) >= 4, "keys are s32 or s64");
}

Index TopK::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1, "wrong operand count");
  return keys_.itemsize(0) == 4 ? run_with<s32>(inputs, outputs) : run_with<s64>(inputs, outputs);
}

template <class Key>
Index TopK::run_with(Arrays inputs, Arrays outputs) const {
  constexpr int kCost = 4;
  const Index itemsize = keys_.itemsize(1);
  const Index itemsizes[] = {itemsize, itemsize, sizeof(s32)};
  const Lines lines(target_, inputs, outputs, axis_, itemsizes);
  const Index length = lines.length(kX), k = lines.length(kOut);
  require(k <= length && length <= INT32_MAX && lines.length(kIndices) == k,
          "an operand has the wrong shape");
  return lines.run(false, kCost, [&](Index count, const Matrix* matrices) {
    Best<Key> best(*std::get<const RankingLoops<Key>*>(loops_), k);
    for (Index row = 0; row < count; ++row) {
      const auto line = [&](int operand) {
        return matrices[operand].data + row * matrices[operand].pitch;
      };
      rank_line(keys_, line(kX), length, best);
      for (Index place = 0; place < k; ++place) {
        const s32 index = best.index(place);
        std::memcpy(line(kOut) + place * itemsize, line(kX) + index * itemsize, itemsize);
        std::memcpy(line(kIndices) + place * sizeof index, &index, sizeof index);
      }
    }
  });
}

}  // namespace transom
