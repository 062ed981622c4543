// The threads scan pieces of rows for candidates, and the caller then visits those in order. Each
// point that is kept strikes out the pixels around it, so a visit costs one bit.

#include "drivers/find_points.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "drivers/image.h"
#include "drivers/whole_images.h"

namespace transom {
namespace {

constexpr Index kPieceElements = 2048;
// What a thread scans in one round.
constexpr Index kPiecesPerRound = 256;

// A key, and below it the row and the column, so that the strongest and latest is the largest.
using Rank = s64;
using Ranks = std::vector<Rank>;

// Puts the rank that belongs at `place` there, and the better ones before it.
void split_at(std::span<Rank> ranks, Index place) {
  u32 compared = 0;
  std::nth_element(ranks.begin(), ranks.begin() + place, ranks.end(), [&](Rank a, Rank b) {
    if (++compared % (1 << 20) == 0) checkpoint();
    return a > b;
  });
}

// Drops all but the best `count`, and leaves the worst of those last.
void keep_best(Ranks& ranks, Index count) {
  split_at(ranks, count - 1);
  ranks.resize(count);
}

Index whole_root(s64 square) {
  s64 root = static_cast<s64>(std::sqrt(static_cast<f64>(square)));
  return root - (root * root > square);
}

void set_bits(u64* row, Index first, Index last) {
  for (Index word = first / kWordBits; word <= last / kWordBits; ++word) {
    const Index below = std::max<Index>(first - word * kWordBits, 0);
    const Index above = std::max<Index>((word + 1) * kWordBits - 1 - last, 0);
    row[word] |= (~u64{0} << below) & (~u64{0} >> above);
  }
}

}  // namespace

class FindPoints::Search {
 public:
  Search(const FindPoints& kernel, const Image& x, Arrays outputs, Index image, int threads)
      : kernel_(kernel),
        x_(x),
        pixels_(x.at(image, 0, 0)),
        points_(outputs[0]),
        values_(outputs[1]),
        threads_(threads),
        limit_(points_.shape[1]),
        column_bits_(std::bit_width(static_cast<u64>(std::max<Index>(x.width() - 1, 0)))),
        pieces_per_row_(divide_up(x.width(), kPieceElements)),
        words_per_row_(divide_up(x.width(), kWordBits)),
        struck_(kernel.spacing_ > 1 ? x.height() * words_per_row_ : 0),
        finders_(threads) {
    points_.data += image * points_.strides[0];
    values_.data += image * values_.strides[0];
  }

  // Returns how many points there are.
  s32 run() {
    kernel_.strongest_ ? find_strongest() : find_in_raster_order();
    constexpr s32 kZero = 0;
    for (Index place = count_; place < limit_; ++place) report(place, -1, -1, &kZero);
    return static_cast<s32>(count_);
  }

 private:
  struct alignas(kCacheLineBytes) Finder {
    Ranks found;
    s64 least;
  };

  bool is_full() const { return count_ == limit_; }

  void find_in_raster_order() {
    const auto gather = [&](Finder& finder, Index piece) {
      if (struck_.empty() && count_ + std::ssize(finder.found) >= limit_) return;
      scan(piece, kernel_.least_, [&](Rank place, const Byte*) { finder.found.push_back(place); });
    };
    in_rounds(gather, [&] {
      for (Finder& finder : finders_) {
        visit(finder.found);
        finder.found.clear();
      }
    });
  }

  // Without spacing one pass finds all. With it, the next pass sees only what is not struck out.
  void find_strongest() {
    const Index most = std::max<Index>(1 << 16, x_.height() * x_.width() / 16);
    Index wanted = struck_.empty() ? limit_ : std::min(8 * limit_, most);
    for (; !is_full(); wanted = std::min(4 * wanted, most)) {
      Ranks best = find_best(wanted);
      visit_sorted(best);
      if (std::ssize(best) < wanted) return;
    }
  }

  // Scans backwards, so that once enough are known, only a higher key can displace one.
  Ranks find_best(Index wanted) {
    for (Finder& finder : finders_) finder = {{}, kernel_.least_};
    const auto gather = [&](Finder& finder, Index piece) {
      scan(pieces() - 1 - piece, finder.least, [&](Rank place, const Byte* pixel) {
        finder.found.push_back(Rank{kernel_.loops_.key(pixel)} << 32 | place);
      });
      if (std::ssize(finder.found) < 2 * wanted) return;
      keep_best(finder.found, wanted);
      finder.least = (finder.found.back() >> 32) + 1;
    };
    in_rounds(gather, [] {});
    Ranks best = std::move(finders_[0].found);
    for (const Finder& finder : std::span(finders_).subspan(1))
      best.insert(best.end(), finder.found.begin(), finder.found.end());
    if (std::ssize(best) > wanted) keep_best(best, wanted);
    return best;
  }

  // Sorts no further than the visits get, and nothing that they have struck out.
  void visit_sorted(std::span<Rank> ranks) {
    if (is_full()) return;
    const auto dropped = std::ranges::remove_if(ranks, [&](Rank rank) { return is_struck(rank); });
    ranks = ranks.first(ranks.size() - dropped.size());
    if (ranks.size() <= 512) {
      std::sort(ranks.begin(), ranks.end(), std::greater());
      return visit(ranks);
    }
    checkpoint();
    const auto half = ranks.size() / 2;
    split_at(ranks, half);
    visit_sorted(ranks.first(half));
    visit_sorted(ranks.subspan(half));
  }

  Index pieces() const { return x_.height() * pieces_per_row_; }

  // Each finder gets its pieces in rising order, and in a round all before the next finder's.
  template <class Gather, class Settle>
  void in_rounds(const Gather& gather, const Settle& settle) {
    const Index rounds = divide_up(pieces(), kPiecesPerRound * threads_);
    for (Index round = 0; round < rounds && !is_full(); ++round) {
      parallel_for(threads_, threads_, [&](Index window) {
        const Index share = round * threads_ + window, shares = rounds * threads_;
        const Index end = share_start(pieces(), shares, share + 1);
        for (Index piece = share_start(pieces(), shares, share); piece < end; ++piece)
          gather(finders_[window], piece);
      });
      settle();
    }
  }

  // Calls `take(place, pixel)` for each candidate of a piece.
  template <class Take>
  void scan(Index piece, s64 least, const Take& take) const {
    const Index row = piece / pieces_per_row_, left = piece % pieces_per_row_ * kPieceElements;
    const Index count = std::min(kPieceElements, x_.width() - left);
    const Byte* elements = pixel_at(row, left);
    Byte copy[kPieceElements * sizeof(s32)];
    if (!x_.has_dense_rows()) x_.read(std::exchange(elements, copy), count, copy);
    u64 words[kPieceElements / kWordBits];
    kernel_.loops_.mark(elements, count, least, words);
    for (Index at = 0; at < count; at += kWordBits) {
      u64 bits = words[at / kWordBits];
      if (!struck_.empty()) bits &= ~struck_[row * words_per_row_ + (left + at) / kWordBits];
      for (; bits; bits &= bits - 1) {
        const Index own = at + std::countr_zero(bits);
        take(row << column_bits_ | (left + own), elements + own * kernel_.itemsize_);
      }
    }
  }

  // The row and the column.
  std::pair<Index, Index> place_of(Rank rank) const {
    const Index place = static_cast<u32>(rank), row = place >> column_bits_;
    return {row, place - (row << column_bits_)};
  }

  bool is_struck(Rank rank) const {
    const auto [row, column] = place_of(rank);
    return !struck_.empty() &&
           struck_[row * words_per_row_ + column / kWordBits] >> column % kWordBits & 1;
  }

  void visit(std::span<const Rank> ranks) {
    for (const Rank rank : ranks) {
      if (is_full()) return;
      if (is_struck(rank)) continue;
      const auto [row, column] = place_of(rank);
      if (!struck_.empty()) strike_around(row, column);
      report(count_++, column, row, pixel_at(row, column));
    }
  }

  // The points lie so far apart that all their discs together cover the image a few times at most.
  void strike_around(Index row, Index column) {
    const s64 farthest = kernel_.spacing_ - 1;
    const Index radius = whole_root(farthest), bottom = std::min(row + radius, x_.height() - 1);
    for (Index y = std::max<Index>(row - radius, 0); y <= bottom; ++y) {
      const Index reach = whole_root(farthest - (y - row) * (y - row));
      set_bits(&struck_[y * words_per_row_], std::max<Index>(column - reach, 0),
               std::min(column + reach, x_.width() - 1));
    }
  }

  const Byte* pixel_at(Index row, Index column) const {
    return pixels_ + row * x_.pitch() + column * x_.pixel_pitch();
  }

  void report(Index place, s32 column, s32 row, const void* value) const {
    Byte* const point = points_.data + place * points_.strides[1];
    Byte* const target = values_.data + place * values_.strides[1];
    std::memcpy(point, &column, sizeof column);
    std::memcpy(point + points_.strides[2], &row, sizeof row);
    switch (kernel_.itemsize_) {  // a copy of a known size is one move
      case 1:
        return void(std::memcpy(target, value, 1));
      case 2:
        return void(std::memcpy(target, value, 2));
      default:
        std::memcpy(target, value, 4);
    }
  }

  const FindPoints& kernel_;
  const Image& x_;
  const Byte* const pixels_;
  Array points_, values_;
  const int threads_;
  const Index limit_, column_bits_, pieces_per_row_, words_per_row_;
  // The pixels that are too near a point; empty without spacing.
  std::vector<u64> struck_;
  std::vector<Finder> finders_;
  Index count_ = 0;
};

Index FindPoints::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1 && outputs.size() == 3, "wrong operand count");
  const Image x(*target_.copy, inputs[0], itemsize_);
  const Array &points = outputs[0], &values = outputs[1], &counts = outputs[2];
  require(points.itemsize == 4 && values.itemsize == itemsize_ && counts.itemsize == 4,
          "an operand has the wrong type");
  require(inputs[0].rank == 4 && points.rank == 3 && values.rank == 2 && counts.rank == 1,
          "an operand has the wrong rank");
  const Index pixels = x.height() * x.width();
  require(x.channels() == 1 && pixels <= INT32_MAX && points.shape[2] == 2 &&
              points.shape[1] == values.shape[1] &&
              std::ranges::all_of(outputs, [&](auto& each) { return each.shape[0] == x.batch(); }),
          "an operand has the wrong shape");
  return for_each_image(target_, x.batch(), pixels * itemsize_, [&](Index image, int threads) {
    const s32 count = Search(*this, x, outputs, image, threads).run();
    std::memcpy(counts.data + image * counts.strides[0], &count, sizeof count);
  });
}

}  // namespace transom
