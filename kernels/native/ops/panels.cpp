#include "ops/panels.h"

#include "lanes/transpose.h"

namespace transom::TRANSOM_ISA {
namespace {

// How far ahead to ask for rows that are read only once. The hardware does not guess wide strides.
constexpr Index kRowsAhead = 64;

template <class T>
void widen_rows(const Plane plane, Index rows, Index columns, f32* to, Index pitch) {
  const Index dense = plane.column_stride == kSize<T> ? columns / kLanes * kLanes : 0;
  for (const Byte* from = plane.data; rows > 0; --rows, from += plane.row_stride, to += pitch) {
    Index at = 0;
    for (; at < dense; at += kLanes) store(to + at, load_as_float<T>(from + at * kSize<T>));
    for (; at < columns; at += kLanes) {
      T gathered[kLanes] = {};
      for (Index lane = 0; lane < min(kLanes, columns - at); ++lane)
        gathered[lane] = read<T>(from + (at + lane) * plane.column_stride);
      store(to + at, load_as_float<T>(gathered));
    }
  }
}

template <class T>
void narrow_row(const f32* from, Index columns, Byte* to, Index stride) {
  const Index dense = stride == kSize<T> ? columns / kLanes * kLanes : 0;
  Index at = 0;
  for (; at < dense; at += kLanes) store_float<T>(to + at * kSize<T>, load<f32>(from + at));
  for (; at < columns; at += kLanes) {
    T narrowed[kLanes];
    store_float<T>(narrowed, load<f32>(from + at));
    for (Index lane = 0; lane < min(kLanes, columns - at); ++lane)
      store(to + (at + lane) * stride, narrowed[lane]);
  }
}

// Calls `use(column, vector)` for each column of a square, in order.
template <class Use>
TRANSOM_INLINE void for_each_column(const Byte* from, Index stride, const Use& use) {
  const auto next_row = [&](int) {
    const F32 row = load<f32>(from);
    __builtin_prefetch(from + kRowsAhead * stride);
    from += stride;
    return row;
  };
  transpose_square(next_row, use);
}

// Takes as many whole tiles as the slab has rows for, from `top` on.
template <int Rows, int Vectors>
[[gnu::flatten]] void add_tiles(const Slab& given, Index top) {
  const Slab slab = given;
  for (; top + Rows <= slab.rows; top += Rows) {
    const Byte* left = static_cast<const Byte*>(slab.left.data) + top * slab.left.stride;
    const Byte* right = static_cast<const Byte*>(slab.right.data);
    F32 sums[Rows][Vectors], terms[Vectors];
    unroll<Rows * Vectors>([&](int at) { sums[at / Vectors][at % Vectors] = F32{}; });
    for (Index k = 0; k < slab.depth; ++k, left += kSize<f32>, right += slab.right.stride) {
      unroll<Vectors>([&](int v) { terms[v] = load<f32>(right + v * kSize<F32>); });
      if constexpr (Rows < kTileRows) {  // then the panel may be an operand itself
        unroll<divide_up(Vectors * kSize<F32>, kCacheLineBytes)>([&](int line) {
          __builtin_prefetch(right + kRowsAhead / 2 * slab.right.stride + line * kCacheLineBytes);
        });
      }
      unroll<Rows>([&](int row) {
        const F32 factor = splat(read<f32>(left + row * slab.left.stride));
        unroll<Vectors>([&](int v) { sums[row][v] = fma(factor, terms[v], sums[row][v]); });
      });
    }
    const auto add_to = [&](const auto& earlier) {
      unroll<Rows * Vectors>([&](int at) {
        f32* total = slab.totals + (top + at / Vectors) * slab.pitch + at % Vectors * kLanes;
        store(total, earlier(total) + sums[at / Vectors][at % Vectors]);
      });
    };
    if (slab.is_first) {
      add_to([](const f32*) { return F32{}; });
    } else {
      add_to([](const f32* total) { return load<f32>(total); });
    }
  }
}

template <int Rows, int Vectors>
TRANSOM_INLINE void add_rows(const Slab& slab, Index top) {
  const Index covered = (slab.rows - top) / Rows * Rows;
  if (covered) add_tiles<Rows, Vectors>(slab, top);
  if constexpr (Rows > 1) add_rows<(Rows > 4 ? 4 : Rows / 2), Vectors>(slab, top + covered);
}

template <int Vectors>
TRANSOM_INLINE void add_columns(const Slab& slab) {
  if constexpr (Vectors > 1) {
    if (slab.columns <= (Vectors - 1) * kLanes) return add_columns<Vectors - 1>(slab);
  }
  add_rows<kTileRows, Vectors>(slab, 0);
}

}  // namespace

void widen(const Plane& from, Index rows, Index columns, f32* to, Index pitch) {
  if (from.type == Type::F32) return widen_rows<f32>(from, rows, columns, to, pitch);
  if (from.type == Type::F16) return widen_rows<f16>(from, rows, columns, to, pitch);
  widen_rows<u8>(from, rows, columns, to, pitch);
}

FloatRows as_floats(const Plane& from, Index rows, Index columns, f32* spare, Index pitch) {
  if (from.type == Type::F32 && from.column_stride == kSize<f32> && columns % kLanes == 0)
    return {from.data, from.row_stride};
  widen(from, rows, columns, spare, pitch);
  return dense_rows(spare, pitch);
}

void narrow(const f32* from, Index columns, const Plane& to) {
  if (to.type == Type::F32) return narrow_row<f32>(from, columns, to.data, to.column_stride);
  narrow_row<f16>(from, columns, to.data, to.column_stride);
}

[[gnu::flatten]] void transpose_to_panel(const Plane& from, Index rows, Index columns, f32* panel,
                                         f32* spare) {
  if (from.row_stride == size_of(from.type)) {
    const Plane transposed{from.data, from.column_stride, from.row_stride, from.type};
    return widen(transposed, columns, rows, panel, kPanelColumns);
  }
  const Index pitch = round_up(columns, kLanes);
  for (Index top = 0; top < rows; top += kLanes) {
    FloatRows band = dense_rows(spare, pitch);
    if (rows - top >= kLanes) {
      band = as_floats(from_cell(from, top, 0), kLanes, columns, spare, pitch);
    } else {
      __builtin_memset(spare, 0, kLanes * band.stride);
      widen(from_cell(from, top, 0), rows - top, columns, spare, pitch);
    }
    for (Index at = 0; at < columns; at += kLanes) {
      const Byte* square = static_cast<const Byte*>(band.data) + at * kSize<f32>;
      for_each_column(square, band.stride, [&](int column, F32 values) {
        store(panel + (at + column) * kPanelColumns + top, values);
      });
    }
  }
}

[[gnu::flatten]] void dot_with_rows(const f32* left, FloatRows rows, Index depth, f32* totals) {
  F32 sums[kTileVectors] = {};
  for (Index k = 0; k < depth; k += kLanes) {
    for (int v = 0; v < kTileVectors; ++v) {
      const Byte* band = static_cast<const Byte*>(rows.data) + v * kLanes * rows.stride;
      for_each_column(band + k * kSize<f32>, rows.stride, [&](int column, F32 terms) {
        sums[v] = fma(splat(left[k + column]), terms, sums[v]);
      });
    }
  }
  unroll<kTileVectors>([&](int v) { store(totals + v * kLanes, F32{} + sums[v]); });
}

void add_slab(const Slab& slab) { add_columns<kTileVectors>(slab); }

}  // namespace transom::TRANSOM_ISA
