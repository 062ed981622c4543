// The passes of group and instance normalization.

#include "core/exports.h"
#include "lanes/fetch.h"
#include "ops/float_lines.h"
#include "ops/group_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

using Values = Floats<kLineStep>;

Values values_at(const void* row, Index column) {
  return load_pack<f32, f32, kLineStep>(static_cast<const Byte*>(row) + column * kSize<f32>);
}

void put(void* row, Index column, const Values& values) {
  store_pack<f32>(static_cast<Byte*>(row) + column * kSize<f32>, values);
}

// Folding the partial sums depth first keeps only a few rows of them at a time.
template <bool Squares>
struct ColumnSums {
  static constexpr int kLevels = 1 + __builtin_ctz(kPartials);

  // Leaves in `sums` the total of every `step`-th row from `first` on. The rows after it are spare.
  // Row `next` is the first to be read after these.
  void fold(Index first, Index step, Index next, f32* sums) const {
    if (step == kPartials || first + step >= rows) return chain(first, next, sums);
    fold(first, 2 * step, first + step, sums);
    fold(first + step, 2 * step, next, sums + kMostStripColumns);
    merge(sums, sums + kMostStripColumns);
  }

  [[gnu::flatten]] void chain(Index first, Index next, f32* sums) const {
    for_each_step<kLineStep>(
        columns, [sums, first, ahead = (next - first) * x.pitch, own = *this](Index at) {
          Values sum{};
          for (Index row = first; row < own.rows; row += kPartials) {
            const Byte* const own_row = own.x.data + row * own.x.pitch;
            fetch_ahead<sizeof sum>(own_row + at * kSize<f32>, ahead);
            Values terms = values_at(own_row, at);
            if constexpr (Squares) terms = subtract(terms, values_at(own.means, at));
            sum = add(sum, Squares ? multiply(terms, terms) : terms);
          }
          put(sums, at, sum);
        });
  }

  // The last step overlaps the one before, so it is read before that one is stored.
  [[gnu::flatten]] void merge(f32* sums, const f32* others) const {
    const auto both = [&](Index at) { return add(values_at(sums, at), values_at(others, at)); };
    const Index last = columns - kLineStep;
    const Values tail = both(last);
    for (Index at = 0; at < last; at += kLineStep) put(sums, at, both(at));
    put(sums, last, tail);
  }

  Matrix x;
  Index rows, columns;
  const f32* means;
};

void sum(Matrix x, Index rows, Index columns, const f32* means, f32* totals) {
  alignas(kCacheLineBytes) f32 sums[ColumnSums<true>::kLevels * kMostStripColumns];
  means ? ColumnSums<true>{x, rows, columns, means}.fold(0, 1, 0, sums)
        : ColumnSums<false>{x, rows, columns, means}.fold(0, 1, 0, sums);
  __builtin_memcpy(totals, sums, columns * kSize<f32>);
}

[[gnu::flatten]] void scale(Matrix x, Index rows, Index columns, ColumnTerms terms, Matrix out) {
  for (; rows > 0; --rows, x.data += x.pitch, out.data += out.pitch) {
    for_each_step<kLineStep>(columns, [&](Index at) {
      fetch_ahead<sizeof(Values)>(x.data + at * kSize<f32>, x.pitch);
      fetch_ahead<sizeof(Values)>(out.data + at * kSize<f32>, out.pitch);
      const Values centred = subtract(values_at(x.data, at), values_at(terms.means, at));
      const Values scaled = multiply(centred, values_at(terms.factors, at));
      put(out.data, at,
          add(multiply(scaled, values_at(terms.weights, at)), values_at(terms.biases, at)));
    });
  }
}

constexpr GroupLoops kLoops{sum, scale};

}  // namespace

TRANSOM_EXPORTS(exported("normalize_groups", kLoops));

}  // namespace transom::TRANSOM_ISA
