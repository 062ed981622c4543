// Float products of rows that lie anywhere and of panels that are made as they are needed.
#pragma once

#include "gemm/widest.h"
#include "ops/panel_loops.h"

namespace transom::TRANSOM_ISA {

using gemm::kWidth;
using gemm::WideFloats;
using gemm::WideIntegers;

constexpr const char* kWideIsa = kWidth == 16 ? "avx512-vnni" : kLaneIsa;

// The terms of one fma chain.
constexpr Index kSlab = 256;
// A tile of sums fills the registers, but for a row of the panel and a value for each row.
constexpr int kTileVectors = kWidth == 8 ? 2 : 4;
constexpr int kTileRows = kWidth == 1 ? 2 : kWidth == 4 ? 5 : 6;
constexpr Index kPanelColumns = kTileVectors * kWidth;

// Rows of dense f32, a number of bytes apart.
struct FloatRows {
  const void* data;
  Index stride;
};

TRANSOM_INLINE FloatRows dense_rows(const f32* data, Index pitch) {
  return {data, pitch * kSize<f32>};
}

TRANSOM_INLINE Plane from_cell(Plane plane, Index row, Index column) {
  plane.data += row * plane.row_stride + column * plane.column_stride;
  return plane;
}

TRANSOM_INLINE WideFloats load_wide(const void* from) { return read<WideFloats>(from); }
TRANSOM_INLINE WideFloats splat_wide(f32 value) { return value - WideFloats{}; }

template <class T>
TRANSOM_INLINE WideFloats load_wide_as_float(const void* from) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, f16>) return _mm512_maskz_cvtph_ps(0xFFFF, read<__m256i>(from));
  if constexpr (std::is_same_v<T, u8>)
    return __builtin_convertvector(gemm::load_wide_bytes(from), WideFloats);
  return load_wide(from);
#else
  return load_as_float<T>(from);
#endif
}

TRANSOM_INLINE WideFloats add_product(WideFloats sums, WideFloats a, WideFloats b) {
#if defined(__AVX2__)
  // Given the intrinsic, GCC moves sums from register to register.
  asm("vfmadd231ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
#else
  return fma(a, b, sums);
#endif
}

// Copies a corner of a plane as f32. Each row gets zeros up to a whole vector.
void widen(const Plane& from, Index rows, Index columns, f32* to, Index pitch);

// The same corner where it lies, if it is whole vectors of f32, and otherwise widened.
FloatRows as_floats(const Plane& from, Index rows, Index columns, f32* spare, Index pitch);

// Writes a plane's first row, from whole vectors.
void narrow(const f32* from, Index columns, const Plane& to);

// Fills a panel with up to `kPanelColumns` rows of a plane as its columns, and whole vectors of its
// columns as rows. `spare` has room for a vector's width of such rows.
void transpose_to_panel(const Plane& from, Index rows, Index columns, f32* panel, f32* spare);

// One slab of a product, with up to `kPanelColumns` in whole vectors.
struct Slab {
  Index rows, columns, depth;
  FloatRows left, right;
  f32* totals;
  Index pitch;
  // The totals are then taken to be +0.
  bool is_first;
};

void add_slab(const Slab& slab);

}  // namespace transom::TRANSOM_ISA
