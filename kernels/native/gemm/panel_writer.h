// A shorter way out than `finish_panel`, for ISAs whose tiles are wider than their lanes.
#pragma once

#include "gemm/product.h"
#if defined(__AVX512VNNI__)
#include "gemm/wide_writers.h"
#endif

namespace transom::TRANSOM_ISA::gemm {

// Sums [rows][32] from `column` of a block on. A null row of the output is dropped.
struct PanelSums {
  Index column;
  const s32* sums;
  Byte* const* out_rows;
  // What is to be taken from them. Either may be null.
  const s32 *row_excess, *column_excess;
};

using PanelWriter = void (*)(const Product& product, const Block& block, const PanelSums& panel);

#if defined(__AVX512VNNI__)

template <class Scale>
void write_panel(const Product& product, const Block& block, const PanelSums& panel) {
  const Index first = block.first_column + panel.column, rows = block.rows;
  const Index columns = min(2 * kWidth, block.columns - panel.column);
  const ByteWriter<Scale> writer(product, first, columns);
  WideIntegers terms[2] = {};
  unroll<2>([&](int half) {
    const Index at = half * kWidth;
    if (at >= columns) return;
    terms[half] = load_channels(product, first + at, columns - at).bias;
    if (panel.column_excess) terms[half] -= read<WideIntegers>(panel.column_excess + at);
  });
  const auto write_rows = [&](const auto& excess_of) {
    const auto* sums = reinterpret_cast<const WideIntegers*>(panel.sums);
    Byte* const* out_rows = panel.out_rows;
    for (Index row = 0; row < rows; ++row, sums += 2) {
      if (!out_rows[row]) continue;
      const s32 excess = excess_of(row);
      writer.write(sums[0] + terms[0] - excess, sums[1] + terms[1] - excess, out_rows[row]);
    }
  };
  const s32* excess = panel.row_excess;
  if (excess) return write_rows([&](Index row) { return excess[row]; });
  write_rows([](Index) { return 0; });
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
