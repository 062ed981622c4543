// Fourier transforms, with the arithmetic of ops/linalg/fourier.py. A block is turned so that each
// position is a pair of vectors; its passes then need no shuffles.

#include <utility>

#include "core/exports.h"
#include "lanes/transpose.h"
#include "ops/fft_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kBytes = kSize<f32>;
// The passes finish a stretch this long before they go on to the next.
constexpr Index kCachedBytes = 16 << 10;
// How many rows ahead a column is fetched. The processor does not follow strides past a page.
constexpr Index kRowsAhead = 12;

struct Complex {
  F32 re, im;

  TRANSOM_INLINE F32& part(Index index) { return reinterpret_cast<F32*>(this)[index]; }
};

TRANSOM_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
TRANSOM_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
TRANSOM_INLINE Complex operator*(Complex z, f32 factor) { return {z.re * factor, z.im * factor}; }
TRANSOM_INLINE Complex operator*(Complex z, Complex w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}
TRANSOM_INLINE Complex plus_i(Complex a, Complex b) { return {a.re - b.im, a.im + b.re}; }
TRANSOM_INLINE Complex minus_i(Complex a, Complex b) { return {a.re + b.im, a.im - b.re}; }

TRANSOM_INLINE Complex entry(FftTable table, Index at, bool for_each_lane) {
  if (for_each_lane) return {load<f32>(table.real + at), load<f32>(table.imaginary + at)};
  return {splat(table.real[at]), splat(table.imaginary[at])};
}

// The passes leave memory idle, so they fetch this block's output and the next one's input.
class Fetcher {
 public:
  // Over `sweeps` of the block. Unless its lines follow each other, it stays in one place.
  Fetcher(const FftBlock& block, const FftSide& side, Index blocks_ahead, Index sweeps) {
    const Index line = side.lengths[0] * side.stride, bytes = block.lanes * line;
    const bool is_run = line > 0 && block.lanes > 1 && side.starts[1] == side.starts[0] + line;
    at_ = side.starts[0] + is_run * blocks_ahead * bytes;
    step_ = is_run ? min(divide_up(bytes, max<Index>(sweeps, 1) * block.size), kMostStep) : 0;
  }

  template <int Positions>
  TRANSOM_INLINE void advance() {
#pragma GCC unroll 4
    for (Index byte = 0; kLanes > 1 && byte < Positions * kMostStep; byte += kCacheLineBytes)
      __builtin_prefetch(at_ + byte, 0, 2);
    at_ += Positions * step_;
  }

 private:
  static constexpr Index kMostStep = sizeof(Complex) / 4;
  const Byte* at_;
  Index step_;
};

struct Fetchers {
  Fetcher input, output;
};

// ---- Passes ----

template <int Radix>
TRANSOM_INLINE void butterfly(Complex (&v)[Radix], [[maybe_unused]] FftTable roots) {
  if constexpr (Radix == 2) {
    const Complex sum = v[0] + v[1];
    v[1] = v[0] - v[1];
    v[0] = sum;
  } else if constexpr (Radix == 4) {
    const Complex even = v[0] + v[2], odd = v[1] + v[3], a = v[0] - v[2], b = v[1] - v[3];
    v[0] = even + odd;
    v[1] = minus_i(a, b);
    v[2] = even - odd;
    v[3] = plus_i(a, b);
  } else {
    constexpr int kPairs = Radix / 2;
    const Complex first = v[0];
    Complex sums[kPairs], differences[kPairs];
    unroll<kPairs>([&](int j) {
      sums[j] = v[j + 1] + v[Radix - 1 - j];
      differences[j] = v[j + 1] - v[Radix - 1 - j];
      v[0] = v[0] + sums[j];
    });
    unroll<kPairs>([&](int p) {
      Complex cosines = first, sines = {splat(-0.f), splat(-0.f)};
      unroll<kPairs>([&](int j) {
        cosines = cosines + sums[j] * roots.real[(j + 1) * (p + 1) % Radix];
        sines = sines + differences[j] * roots.imaginary[(j + 1) * (p + 1) % Radix];
      });
      v[p + 1] = plus_i(cosines, sines);
      v[Radix - 1 - p] = minus_i(cosines, sines);
    });
  }
}

template <int Radix>
[[gnu::flatten]] void run_pass(const FftBlock& block, FftPass pass, Complex* data, Index size,
                               Fetchers& fetchers) {
  // The earlier passes of a folded line have given each lane a frequency of its own.
  const Index width = block.passes[0].done, done = pass.done / width;
  const FftTable roots{block.twiddles.real + pass.start, block.twiddles.imaginary + pass.start};
  const Index first = Radix + (width > 1 ? block.first : 0);
  Fetchers ahead = fetchers;  // a copy that stores cannot alias
  for (Index k = 0; k < done; ++k) {
    Complex twiddles[Radix - 1];
    unroll<Radix - 1>(
        [&](int q) { twiddles[q] = entry(roots, first + q * pass.done + k * width, width > 1); });
    for (Complex* at = data + k; at < data + size; at += Radix * done) {
      ahead.input.advance<Radix>(), ahead.output.advance<Radix>();
      Complex v[Radix];
      unroll<Radix>([&](int q) { v[q] = at[q * done]; });
      if (pass.done > 1) unroll<Radix - 1>([&](int q) { v[q + 1] = v[q + 1] * twiddles[q]; });
      butterfly(v, roots);
      unroll<Radix>([&](int q) { at[q * done] = v[q]; });
    }
  }
  fetchers = ahead;
}

// The first `count` passes.
void run_passes(const FftBlock& block, Index count, Complex* data, Index size, Fetchers& fetchers) {
  if (count == 0) return;
  const FftPass& pass = block.passes[count - 1];
  const Index stretch = size * kSize<Complex> > kCachedBytes ? size / pass.radix : size;
  for (Index at = 0; at < size; at += stretch)
    run_passes(block, count - 1, data + at, stretch, fetchers);
  switch (pass.radix) {
    case 2:
      return run_pass<2>(block, pass, data, size, fetchers);
    case 3:
      return run_pass<3>(block, pass, data, size, fetchers);
    case 4:
      return run_pass<4>(block, pass, data, size, fetchers);
    case 5:
      return run_pass<5>(block, pass, data, size, fetchers);
    default:
      return run_pass<7>(block, pass, data, size, fetchers);
  }
}

// ---- Loading and storing ----

#if !defined(TRANSOM_SCALAR_LANES)
// Lane i of the result is lane `pick(i)` of `a` followed by `b`.
template <auto pick>
TRANSOM_INLINE F32 shuffled(F32 a, F32 b) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(a, b, pick(Lane)...);
  }(std::make_integer_sequence<int, kLanes>());
}

bool has_dense_lines(const FftSide& side, Index length) {
  const bool has_dense_parts = side.parts == 1 || side.part_stride == kBytes;
  return has_dense_parts && side.stride == side.parts * kBytes && length * side.parts >= kLanes;
}

bool has_adjacent_lanes(const FftSide& side, Index lanes) {
  for (Index lane = 1; lane < lanes; ++lane) {
    if (side.starts[lane] != side.starts[lane - 1] + side.parts * kBytes) return false;
  }
  return side.parts == 1 || side.part_stride == kBytes;
}

// These two move the first positions if the layout suits vectors, and return how many.
template <int Parts>
[[gnu::flatten]] Index load_vectors(const FftBlock& block, Complex* data) {
  const FftSide from = block.from;
  const Index lanes = block.lanes, length = from.lengths[lanes - 1], swap = from.swapped;
  const Index* order = block.order;
  if (has_dense_lines(from, length)) {
    for (Index next = 0; next < length * Parts; next += kLanes) {
      const Index at = min(next, length * Parts - kLanes);
      F32 rows[kLanes];
      transpose_square([&](int lane) { return load<f32>(from.starts[lane] + at * kBytes); },
                       [&](int row, F32 values) { rows[row] = values; });
      unroll<kLanes / Parts>([&](int index) {
        Complex& z = data[order[at / Parts + index]];
        z.part(swap) = rows[index * Parts];
        z.part(1 - swap) = Parts == 2 ? rows[index * Parts + Parts - 1] : F32{};
      });
    }
    return length;
  }
  if (!has_adjacent_lanes(from, lanes)) return 0;
  Byte padded[sizeof(Complex)] = {};
  for (Index at = 0; at < length; ++at) {
    const Byte* row = from.starts[0] + at * from.stride;
    unroll<Parts>(
        [&](int v) { __builtin_prefetch(row + kRowsAhead * from.stride + v * sizeof(F32)); });
    if (lanes < kLanes)
      row = static_cast<Byte*>(__builtin_memcpy(padded, row, lanes * Parts * kBytes));
    const F32 a = load<f32>(row), b = load<f32>(row + (Parts - 1) * sizeof(F32));
    Complex& z = data[order[at]];
    z.part(swap) = Parts == 2 ? shuffled<[](int i) { return 2 * i; }>(a, b) : a;
    z.part(1 - swap) = Parts == 2 ? shuffled<[](int i) { return 2 * i + 1; }>(a, b) : F32{};
  }
  return length;
}

[[gnu::flatten]] Index store_vectors(const FftBlock& block, Complex* data) {
  const FftSide to = block.to;
  const Index lanes = block.lanes, length = to.lengths[lanes - 1], swap = to.swapped;
  const f32 scale = block.scale;
  if (has_dense_lines(to, length)) {
    for (Index next = 0; next < length; next += kLanes / 2) {
      const Index at = min(next, length - kLanes / 2);
      transpose_square([&](int row) { return data[at + row / 2].part(row % 2 ^ swap) * scale; },
                       [&](int lane, F32 values) {
                         if (lane < lanes) store(to.starts[lane] + 2 * at * kBytes, values);
                       });
    }
    return length;
  }
  if (!has_adjacent_lanes(to, lanes)) return 0;
  for (Index at = 0; at < length; ++at) {
    Byte padded[sizeof(Complex)], *row = to.starts[0] + at * to.stride;
    unroll<2>(
        [&](int v) { __builtin_prefetch(row + kRowsAhead * to.stride + v * sizeof(F32), 1); });
    const F32 re = data[at].part(swap) * scale, im = data[at].part(1 - swap) * scale;
    Byte* target = lanes < kLanes ? padded : row;
    store(target, shuffled<[](int i) { return i / 2 + i % 2 * kLanes; }>(re, im));
    store(target + sizeof(F32),
          shuffled<[](int i) { return (kLanes + i) / 2 + i % 2 * kLanes; }>(re, im));
    if (lanes < kLanes) __builtin_memcpy(row, padded, 2 * lanes * kBytes);
  }
  return length;
}
#else
template <int Parts>
Index load_vectors(const FftBlock& /*block*/, Complex* /*data*/) {
  return 0;
}
Index store_vectors(const FftBlock& /*block*/, Complex* /*data*/) { return 0; }
#endif

// Calls `body(position, element, slot)` for each float from position `first` on.
template <class Body>
void for_each_float(const FftSide& side, Index lanes, Index first, const Body& body) {
  for (Index at = first; at < side.lengths[0]; ++at) {
    for (Index lane = 0; lane < lanes && at < side.lengths[lane]; ++lane) {
      for (Index part = 0; part < side.parts; ++part) {
        Byte* element = side.starts[lane] + at * side.stride + part * side.part_stride;
        body(at, element, (part ^ side.swapped) * kLanes + lane);
      }
    }
  }
}

void transform(const FftBlock& block, Byte* scratch) {
  Complex* data = reinterpret_cast<Complex*>(scratch);
  const auto floats = [&](Index at) { return reinterpret_cast<f32*>(data + at); };
  const auto factor = [width = block.width, first = block.first](FftTable factors, Index at) {
    return entry(factors, width ? first + at * width : at, width);
  };
  const FftSide &from = block.from, &to = block.to;

  const Index loaded =
      from.parts == 2 ? load_vectors<2>(block, data) : load_vectors<1>(block, data);
  for (Index at = loaded; at < block.size; ++at) data[block.order[at]] = Complex{};
  for_each_float(from, block.lanes, loaded, [&](Index at, const Byte* element, Index slot) {
    floats(block.order[at])[slot] = read<f32>(element);
  });
  // Past the input the factors are zero too.
  for (Index at = 0; from.factors.real && at < from.lengths[0]; ++at) {
    data[block.order[at]] = data[block.order[at]] * factor(from.factors, at);
  }

  const Index sweeps = block.pass_count * (block.between.real ? 2 : 1);
  Fetchers fetchers{{block, from, 1, sweeps}, {block, to, 0, sweeps}};
  run_passes(block, block.pass_count, data, block.size, fetchers);
  if (block.between.real) {
    const Complex* const spectrum = data;
    data += block.size;
    for (Index at = 0; at < block.size; ++at) {
      const Complex z = spectrum[at] * factor(block.between, at);
      data[block.order[at]] = {z.im, z.re};
    }
    run_passes(block, block.pass_count, data, block.size, fetchers);
  }

  for (Index at = 0; to.factors.real && at < to.lengths[0]; ++at) {
    data[at] = data[at] * factor(to.factors, at);
  }
  for_each_float(
      to, block.lanes, store_vectors(block, data),
      [&](Index at, Byte* element, Index slot) { store(element, floats(at)[slot] * block.scale); });
}

constexpr FftLoops kLoops{kLanes, transform};

}  // namespace

TRANSOM_EXPORTS(exported<f32>("fft", kLoops));

}  // namespace transom::TRANSOM_ISA
