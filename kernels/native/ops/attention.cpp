// Attention, a block of queries at a time: their whole rows of scores, the softmax of each, and the
// product of those weights with the values.

#include "core/exports.h"
#include "generated/maths.h"
#include "ops/panels.h"
#include "ops/summation.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kBlockRows = 8 * kTileRows;
constexpr Index kCacheLineFloats = kCacheLineBytes / kSize<f32>;
constexpr f32 kExcluded = -__builtin_inff();

// A NaN needs no care here: it reaches the sum, and from there every weight.
F32 larger(F32 a, F32 b) { return a > b ? a : b; }

// Replaces `count` scores by `change(score, position)`, pads them to whole partial sums with
// excluded ones, and gives the highest.
template <class Change>
TRANSOM_INLINE f32 change_scores(f32* scores, Index count, const Change& change) {
  const F32 excluded = splat(kExcluded);
  F32 highest[2] = {excluded, excluded};
  const auto put = [&](int v, Index at, F32 values) {
    store(scores + at, values);
    highest[v] = larger(highest[v], values);
  };
  const auto changed = [&](Index at) { return change(load<f32>(scores + at), at); };
  Index at = 0;
  for (; at + 2 * kLanes <= count; at += 2 * kLanes)
    unroll<2>([&](int v) { put(v, at + v * kLanes, changed(at + v * kLanes)); });
  for (; at < count; at += kLanes)
    put(0, at, lane_numbers<s32>() < static_cast<s32>(count - at) ? changed(at) : excluded);
  for (; at % kPartials; at += kLanes) store(scores + at, excluded);
  return fold_lanes<f32>(larger(highest[0], highest[1]), larger);
}

// Replaces padded scores by exp(score - highest), and gives their sum.
[[gnu::flatten]] f32 exponentiate(f32* scores, Index count, f32 highest) {
  Pairs<FloatSum> blocks;
  for (Index at = 0; at < count;) {
    Partials<FloatSum> partials;
    for (const Index end = min(at + kBlockTerms, count); at < end; at += kPartials) {
      unroll_vectors<kPartials / kLanes>([&](int v) {
        f32* place = scores + at + v * kLanes;
        const F32 powers = exp_of_negative(Pack<f32, kLanes>{load<f32>(place) - highest}).of[0];
        store(place, powers);
        partials.add(v, powers);
      });
    }
    if (count <= kBlockTerms) return partials.total();
    blocks.push(partials.total());
  }
  return blocks.total();
}

[[gnu::flatten]] void cap_scores(f32* scores, Index count, f32 scale, f32 cap) {
  for (Index at = 0; at < count; at += kLanes) {
    const Pack<f32, kLanes> ratios{load<f32>(scores + at) * scale / cap};
    store(scores + at, tanh(ratios).of[0] * cap);
  }
}

// Whether a copy into a panel would change nothing.
bool is_panel(const Plane& plane, Index columns) {
  return plane.type == Type::F32 && plane.column_stride == kSize<f32> && columns == kPanelColumns &&
         plane.row_stride == kPanelColumns * kSize<f32> &&
         reinterpret_cast<std::uintptr_t>(plane.data) % sizeof(F32) == 0;
}

// Where everything lies in the scratch memory, in floats.
struct Layout {
  explicit Layout(const AttentionHead& head)
      : keeps_panels(head.group * head.queries > kBlockRows),
        depth(round_up(head.depth, kLanes)),
        value_depth(round_up(head.value_depth, kPanelColumns)),
        // The extra cache line keeps the rows of a tile in different sets.
        score_pitch(round_up(head.keys, 2 * kPartials) + kCacheLineFloats) {
    const Index rows = min(kBlockRows, head.group * head.queries);
    const auto take = [&](Index floats) {
      const Index start = size;
      size += round_up(floats, kCacheLineFloats);
      return start;
    };
    queries = take(rows * depth);
    scores = take(rows * score_pitch);
    totals = take(rows * value_depth);
    mask = take(score_pitch);
    spare = take(max(kLanes * depth, 2 * value_depth));
    keys = take(depth * (keeps_panels ? round_up(head.keys, kPanelColumns) : kPanelColumns));
    values = take(keeps_panels ? head.keys * value_depth : kSlab * kPanelColumns);
  }

  // Whether several blocks read the keys and values, so that it pays to keep all their panels.
  bool keeps_panels;
  Index depth, value_depth, score_pitch;
  Index queries, scores, totals, mask, spare, keys, values, size = 0;
};

class Attention {
 public:
  Attention(const AttentionHead& head, Index end_row, Byte* scratch)
      : head_(head), at_(head), scratch_(reinterpret_cast<f32*>(scratch)) {
    if (!at_.keeps_panels) return;
    const Index keys = visible_keys((end_row - 1) / head.group);
    for (Index key = 0; key < keys; key += kPanelColumns) pack_keys(key, keys, kept_keys(key));
    keeps_values_ = !is_panel(head.v, head.value_depth);
    for (Index column = 0; keeps_values_ && column < head.value_depth; column += kPanelColumns) {
      widen(from_cell(head.v, 0, column), keys, min(kPanelColumns, head.value_depth - column),
            kept_values(0, column), kPanelColumns);
    }
  }

  void run_block(Index first_row, Index rows) {
    rows_ = rows;
    Place place{first_row / head_.group, first_row % head_.group};
    for (Index row = 0; row < rows; ++row) {
      places_[row] = place;
      place = place.head + 1 < head_.group ? Place{place.query, place.head + 1}
                                           : Place{place.query + 1, 0};
    }
    keys_ = visible_keys(places_[rows - 1].query);
    score();
    for (Index row = 0; row < rows; row += kTileRows) weigh(row, min<Index>(kTileRows, rows - row));
    blend();
    for (Index row = 0; row < rows; ++row) {
      if (has_nan(row)) blend_without_zeros(row);
      narrow(totals(row), head_.value_depth, row_of(head_.out, head_.out_head_stride, row));
    }
  }

 private:
  struct Place {
    Index query, head;
  };

  Index visible_keys(Index query) const {
    return clamp<Index>(query + head_.params.offset + 1, 0, head_.keys);
  }

  Plane row_of(Plane plane, Index head_stride, Index row) const {
    plane.data += places_[row].head * head_stride;
    return from_cell(plane, places_[row].query, 0);
  }

  f32* scores(Index row) const { return scratch_ + at_.scores + row * at_.score_pitch; }
  f32* totals(Index row) const { return scratch_ + at_.totals + row * at_.value_depth; }
  f32* kept_keys(Index key) const { return scratch_ + at_.keys + key * at_.depth; }
  f32* kept_values(Index key, Index column) const {
    return scratch_ + at_.values + column * head_.keys + key * kPanelColumns;
  }

  f32* pack_keys(Index key, Index end, f32* panel) const {
    transpose_to_panel(from_cell(head_.k, key, 0), min(kPanelColumns, end - key), head_.depth,
                       panel, scratch_ + at_.spare);
    return panel;
  }

  void score() const {
    f32* queries = scratch_ + at_.queries;
    for (Index row = 0; row < rows_; ++row)
      widen(row_of(head_.q, head_.q_head_stride, row), 1, head_.depth, queries + row * at_.depth,
            0);
    // A panel that only one row reads is not worth storing.
    const bool is_lone_query = head_.group * head_.queries == 1 && head_.depth <= kSlab &&
                               head_.depth == at_.depth &&
                               head_.k.column_stride == size_of(head_.k.type);
    for (Index key = 0; key < keys_; key += kPanelColumns) {
      if (is_lone_query && key + kPanelColumns <= keys_) {
        const FloatRows keys = as_floats(from_cell(head_.k, key, 0), kPanelColumns, head_.depth,
                                         kept_keys(0), at_.depth);
        dot_with_rows(queries, keys, at_.depth, scores(0) + key);
        continue;
      }
      const f32* panel = at_.keeps_panels ? kept_keys(key) : pack_keys(key, keys_, kept_keys(0));
      for (Index k = 0; k < max<Index>(head_.depth, 1); k += kSlab) {
        add_slab({rows_, min(kPanelColumns, keys_ - key), min(kSlab, head_.depth - k),
                  dense_rows(queries + k, at_.depth),
                  dense_rows(panel + k * kPanelColumns, kPanelColumns), scores(0) + key,
                  at_.score_pitch, k == 0});
      }
    }
  }

  // Scales, caps and masks a row of scores, and gives the highest.
  [[gnu::flatten]] f32 adjust(Index row, Index count) {
    const auto [given_scale, cap, _] = head_.params;
    if (cap != 0) cap_scores(scores(row), count, given_scale, cap);
    const F32 scale = splat(cap != 0 ? 1 : given_scale);
    if (!head_.mask.data)
      return change_scores(scores(row), count, [&](F32 t, Index) { return t * scale; });

    f32* mask = scratch_ + at_.mask;
    const Plane source = row_of(head_.mask, head_.mask_head_stride, row);
    if (source.data != widened_mask_ || count > widened_keys_) {
      widen(source, 1, keys_, mask, 0);
      widened_mask_ = source.data, widened_keys_ = keys_;
    }
    if (source.type == Type::U8) {
      return change_scores(scores(row), count, [&](F32 t, Index at) {
        return load<f32>(mask + at) == 0 ? splat(kExcluded) : t * scale;
      });
    }
    return change_scores(scores(row), count,
                         [&](F32 t, Index at) { return t * scale + load<f32>(mask + at); });
  }

  // The softmax. Each pass waits for the result of the last, so a few rows take turns.
  void weigh(Index top, Index rows) {
    const Index queries_per_block = divide_up(kBlockRows, head_.group);
    Index counts[kTileRows];
    f32 highest[kTileRows], factors[kTileRows];
    for (Index row = 0; row < rows; ++row) {
      counts[row] = visible_keys(places_[top + row].query);
      highest[row] = adjust(top + row, counts[row]);
    }
    for (Index row = 0; row < rows; ++row) {
      // The arithmetic hides the wait for this row's output, and for the next block's queries.
      prefetch_row(row_of(head_.out, head_.out_head_stride, top + row), head_.value_depth);
      const Plane query = row_of(head_.q, head_.q_head_stride, top + row);
      prefetch_row(from_cell(query, queries_per_block, 0), head_.depth);
      const f32 shift = highest[row] == kExcluded ? 0 : highest[row];
      const f32 sum = exponentiate(scores(top + row), counts[row], shift);
      factors[row] = sum == 0 ? 0 : 1 / sum;
    }
    for (Index row = 0; row < rows; ++row) {
      f32* weights = scores(top + row);
      const Index count = counts[row], keys = keys_;
      const F32 factor = splat(factors[row]);
      Index at = 0;
      for (; at < count; at += kLanes) store(weights + at, load<f32>(weights + at) * factor);
      for (; at < keys; at += kLanes) store(weights + at, F32{});
    }
  }

  void blend() const {
    for (Index key = 0; key < max<Index>(keys_, 1); key += kSlab) {
      for (Index column = 0; column < head_.value_depth; column += kPanelColumns) {
        const Index columns = min(kPanelColumns, head_.value_depth - column);
        const Index keys = min(kSlab, keys_ - key);
        const FloatRows values = keeps_values_
                                     ? dense_rows(kept_values(key, column), kPanelColumns)
                                     : as_floats(from_cell(head_.v, key, column), keys, columns,
                                                 kept_values(0, 0), kPanelColumns);
        add_slab({rows_, columns, keys, dense_rows(scores(0) + key, at_.score_pitch), values,
                  totals(0) + column, at_.value_depth, key == 0});
      }
    }
  }

  // Infinities of both signs also count, which does no harm.
  [[gnu::flatten]] bool has_nan(Index row) const {
    F32 sums{};
    for (Index at = 0; at < head_.value_depth; at += kLanes) sums += load<f32>(totals(row) + at);
    return __builtin_isnan(fold_lanes<f32>(sums, FloatSum::combine));
  }

  // A key of weight 0 takes no part. That only shows if its value is not finite, as a NaN.
  void blend_without_zeros(Index row) const {
    f32 *total = totals(row), *values = scratch_ + at_.spare, *sums = values + at_.value_depth;
    const auto each = [&](f32* vectors, const auto& update) {
      for (Index at = 0; at < head_.value_depth; at += kLanes) store(vectors + at, update(at));
    };
    const auto zeros = [](Index) { return F32{}; };
    each(total, zeros);
    for (Index first = 0; first < keys_; first += kSlab) {
      each(sums, zeros);
      for (Index key = first; key < min(first + kSlab, keys_); ++key) {
        const f32 weight = scores(row)[key];
        if (weight == 0) continue;
        widen(from_cell(head_.v, key, 0), 1, head_.value_depth, values, 0);
        each(sums, [&](Index at) {
          return fma(splat(weight), load<f32>(values + at), load<f32>(sums + at));
        });
      }
      each(total, [&](Index at) { return load<f32>(total + at) + load<f32>(sums + at); });
    }
  }

  const AttentionHead head_;
  const Layout at_;
  f32* const scratch_;
  bool keeps_values_ = false;
  // The block's rows, and how many keys the last of them sees.
  Index rows_ = 0, keys_ = 0;
  Place places_[kBlockRows];
  // Most masks are the same for every row.
  const Byte* widened_mask_ = nullptr;
  Index widened_keys_ = 0;
};

Index scratch_bytes(const AttentionHead& head) { return Layout(head).size * kSize<f32>; }

void attend(const AttentionHead& head, Index first_row, Index end_row, Byte* scratch) {
  Attention attention(head, end_row, scratch);
  for (Index row = first_row; row < end_row; row += kBlockRows)
    attention.run_block(row, min(kBlockRows, end_row - row));
}

constexpr AttentionLoops kLoops{kLaneIsa, kBlockRows, scratch_bytes, attend};

}  // namespace

TRANSOM_EXPORTS(exported("attention", kLoops));

}  // namespace transom::TRANSOM_ISA
