// A shorter way out than `finish_panel`, for ISAs whose tiles are wider than their lanes.
#pragma once

#include "gemm/product.h"
#if defined(__AVX512VNNI__)
#include "gemm/wide_writers.h"
#endif

namespace transom::TRANSOM_ISA::gemm {

// A panel's sums, from `column` of a block on. A null row of the output is dropped.
struct PanelSums {
  Index column;
  const s32* sums;
  Byte* const* out_rows;
  // What is to be taken from them. Either may be null.
  const s32 *row_excess, *column_excess;
};

using PanelWriter = void (*)(const Product& product, const Block& block, const PanelSums& panel);

#if defined(__AVX512VNNI__)

// Writes up to two strips, from `start` of the panel on.
template <class Scale>
TRANSOM_INLINE void write_strips(const Product& product, const Block& block, const PanelSums& panel,
                                 Index start) {
  const Index first = block.first_column + panel.column + start, rows = block.rows;
  const Index columns = min(2 * kWidth, block.columns - panel.column - start);
  const ByteWriter<Scale> writer(product, first, columns);
  WideIntegers terms[2] = {};
  unroll<2>([&](int half) {
    const Index at = half * kWidth;
    if (at >= columns) return;
    terms[half] = load_channels(product, first + at, columns - at).bias;
    if (panel.column_excess) terms[half] -= read<WideIntegers>(panel.column_excess + start + at);
  });
  const auto write_rows = [&](const auto& excess_of) {
    const auto* sums = reinterpret_cast<const WideIntegers*>(panel.sums + start);
    Byte* const* out_rows = panel.out_rows;
    for (Index row = 0; row < rows; ++row, sums += IntegerTile::kVectors) {
      if (!out_rows[row]) continue;
      const s32 excess = excess_of(row);
      writer.write(sums[0] + terms[0] - excess, sums[1] + terms[1] - excess, out_rows[row]);
    }
  };
  const s32* excess = panel.row_excess;
  if (excess) return write_rows([&](Index row) { return excess[row]; });
  write_rows([](Index) { return 0; });
}

template <class Scale>
void write_panel(const Product& product, const Block& block, const PanelSums& panel) {
  const Index columns = min(IntegerTile::kColumns, block.columns - panel.column);
  for (Index at = 0; at < columns; at += 2 * kWidth) write_strips<Scale>(product, block, panel, at);
}

// Null if none suits the block.
inline PanelWriter panel_writer(const Product& product, const Block& block) {
  if (!has_ordinary_bytes(product, block)) return nullptr;
  return with_wide_scale(product.stage, []<class Scale>() { return &write_panel<Scale>; });
}

#else

inline PanelWriter panel_writer(const Product&, const Block&) { return nullptr; }

#endif

}  // namespace transom::TRANSOM_ISA::gemm
