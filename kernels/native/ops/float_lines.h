// Lines of f32 or f16, so that a kernel is written once for those along rows and down columns.
//
// The kernel has three functions of a line: `centre`, `factor` and `write`. The first two give a
// `PerLine`, which the later ones get. They pass the line's `sum` and `write` functions of a
// `Place`, which give the values there as a pack; `spread` fits a `PerLine` to a place.
#pragma once

#include "lanes/pack.h"
#include "ops/line_loops.h"
#include "ops/summation.h"

namespace transom::TRANSOM_ISA {

// Each step of a long formula waits for the last, so the loops go a few vectors at a time.
constexpr Index kLineStep = min(4 * kLanes, kLeastRowElements);

template <Index N>
using Floats = Pack<f32, N>;

// N elements in a row of a block.
template <Index N>
struct Place {
  Index row, column;
};

template <Index N, Index M>
inline Floats<N> spread(const Floats<M>& values, Place<N>) {
  Floats<N> r;
  TRANSOM_EACH_VECTOR(r) r.of[i] = values.of[i % Floats<M>::kVectors];
  return r;
}

template <Index N>
inline Floats<N> spread(f32 value, Place<N>) {
  return fill<f32, N>(value);
}

// A NaN may or may not win.
template <Index N>
inline Floats<N> larger(Floats<N> a, const Floats<N>& b) {
  TRANSOM_EACH_VECTOR(a) a.of[i] = a.of[i] > b.of[i] ? a.of[i] : b.of[i];
  return a;
}

template <class T>
class FloatBlock {
 public:
  using Stored = T;

  explicit FloatBlock(const LineBlock& block) : block_(block) {}

  bool has(int input) const { return block_.inputs[input].data; }

  template <Index N>
  Floats<N> input(int number, Place<N> at) const {
    return load_pack<f32, T, N>(address(block_.inputs[number], at));
  }

  // The output can hold f32 between two passes, if that is its type.
  template <Index N>
  Floats<N> kept(Place<N> at) const {
    return load_pack<f32, T, N>(address(block_.out, at));
  }
  template <Index N>
  void put(Place<N> at, const Floats<N>& values) const {
    store_pack<T>(address(block_.out, at), values);
  }

 protected:
  template <Index N>
  static Byte* address(const Matrix& matrix, Place<N> at) {
    return matrix.data + at.row * matrix.pitch + at.column * kSize<T>;
  }

  const LineBlock block_;
};

// One row, of `kLeastRowElements` or more.
template <class T>
class RowLine : public FloatBlock<T> {
 public:
  using PerLine = Floats<kLanes>;
  using FloatBlock<T>::FloatBlock;

  // Each function ends in a long wait, which the next row's work fills.
  template <class Kernel>
  void for_each(const Kernel& kernel) {
    together_ = clamp<Index>(kTogetherElements / length(), 1, kMostTogether);
    for (Index top = 0; top < this->block_.rows; top += together_) {
      const Index bottom = min(top + together_, this->block_.rows);
      PerLine centres[kMostTogether], factors[kMostTogether];
      for (row_ = top; row_ < bottom; ++row_) centres[row_ - top] = kernel.centre(*this);
      for (row_ = top; row_ < bottom; ++row_)
        factors[row_ - top] = kernel.factor(*this, centres[row_ - top]);
      for (row_ = top; row_ < bottom; ++row_)
        kernel.write(*this, centres[row_ - top], factors[row_ - top]);
    }
  }

  Index length() const { return this->block_.columns; }
  static PerLine all(f32 value) { return fill<f32, kLanes>(value); }

  PerLine highest() const {
    Floats<kLineStep> best = this->input(0, Step{row_, 0});
    for_each_step<kLineStep>(
        length(), [&](Index at) { best = larger(best, this->input(0, Step{row_, at})); });
    const auto of_two = [](F32 a, F32 b) { return a > b ? a : b; };
    TRANSOM_EACH_VECTOR(best) best.of[0] = of_two(best.of[0], best.of[i]);
    return {splat(fold_lanes<f32>(best.of[0], of_two))};
  }

  // With `Fetches`, a later row arrives while the terms keep the arithmetic busy.
  template <bool Fetches = false, class Terms>
  PerLine sum(const Terms& terms) const {
    Pairs<FloatSum> blocks;
    for (Index at = 0; at < length();) {
      const Index end = min(at + kBlockTerms, length());
      Partials<FloatSum> partials;
      for (; at + kPartials <= end; at += kPartials) {
        if constexpr (Fetches) fetch_below(at);
        unroll_vectors<kPartials / kLineStep>([&](int step) {
          const auto values = terms(Step{row_, at + step * kLineStep});
          TRANSOM_EACH_VECTOR(values) partials.add(step * values.kVectors + i, values.of[i]);
        });
      }
      if (at < end)
        partials.add_rest(at, end, [&](Index from) { return terms(Single{row_, from}).of[0]; });
      const f32 total = partials.total();
      if (length() <= kBlockTerms) return {splat(total)};
      blocks.push(total);
      at = end;
    }
    return {splat(blocks.total())};
  }

  // The last step overlaps the one before, so it reads what is kept there before that is replaced.
  template <class Results>
  void write(const Results& results) const {
    const Step last{row_, length() - kLineStep};
    const auto tail = results(last);
    for (Step at{row_, 0}; at.column < last.column; at.column += kLineStep)
      this->put(at, results(at));
    this->put(last, tail);
  }

 private:
  static constexpr Index kTogetherElements = 2048, kMostTogether = 8;
  using Step = Place<kLineStep>;
  using Single = Place<kLanes>;

  // GCC drops the call of a function that only prefetches, unless it is inlined early.
  TRANSOM_INLINE void fetch_below(Index at) const {
    for (Index ahead = 0; ahead < kPartials; ahead += kCacheLineBytes / kSize<T>) {
      const Single below{row_ + together_, at + ahead};
      __builtin_prefetch(this->address(this->block_.inputs[0], below));
      __builtin_prefetch(this->address(this->block_.out, below));
    }
  }

  Index row_ = 0, together_ = 1;
};

// Several columns side by side, each of fewer than `kLeastRowElements`.
template <class T>
class ColumnLines : public FloatBlock<T> {
 public:
  using PerLine = Floats<kLineStep>;
  using FloatBlock<T>::FloatBlock;

  template <class Kernel>
  void for_each(const Kernel& kernel) {
    for (Index at = 0; at < this->block_.columns; at += kLineStep) {
      column_ = min(at, this->block_.columns - kLineStep);
      const PerLine centre = kernel.centre(*this);
      kernel.write(*this, centre, kernel.factor(*this, centre));
    }
  }

  Index length() const { return this->block_.rows; }
  static PerLine all(f32 value) { return fill<f32, kLineStep>(value); }

  PerLine highest() const {
    PerLine best = this->input(0, place(0));
    for (Index row = 1; row < length(); ++row) best = larger(best, this->input(0, place(row)));
    return best;
  }

  // Each term is a partial sum, so they only have to fold in halves.
  template <bool Fetches = false, class Terms>
  PerLine sum(const Terms& terms) const {
    static_assert(kLeastRowElements <= kPartials);
    PerLine partials[kPartials];
    Index count = 0;
    do partials[count] = terms(place(count));
    while (++count < length());
    for (Index half = kPartials / 2; half > 0; count = min(count, half), half /= 2) {
      for (Index at = half; at < count; ++at)
        partials[at - half] = add(partials[at - half], partials[at]);
    }
    return add(partials[0], PerLine{});
  }

  template <class Results>
  void write(const Results& results) const {
    for (Index row = 0; row < length(); ++row) this->put(place(row), results(place(row)));
  }

 private:
  Place<kLineStep> place(Index row) const { return {row, column_}; }

  Index column_ = 0;
};

template <class Kernel, class Line>
[[gnu::flatten]] void run_on_lines(const LineBlock& block, const MapConstants& constants) {
  Line(block).for_each(Kernel(constants));
}

// The loops of a kernel that is made from the constants.
template <class Kernel, class T>
constexpr LineLoops kFloatLines{Kernel::kCost, run_on_lines<Kernel, RowLine<T>>,
                                run_on_lines<Kernel, ColumnLines<T>>};

}  // namespace transom::TRANSOM_ISA
