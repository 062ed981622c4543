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

// Narrows four vectors at a time: `Strips` of as many rows as that takes.
template <class Scale, int Strips>
[[gnu::flatten]] void write_strips(const Product& product, const Block& block,
                                   const PanelSums panel) {
  constexpr int kRows = 4 / Strips;
  constexpr Index kRowsAhead = 8;
  const Index first = block.first_column + panel.column, rows = block.rows;
  const Index columns = min(Strips * kWidth, block.columns - panel.column);
  Scale scales[4];
  WideIntegers starts[Strips];
  unroll<Strips>([&](int strip) {
    const Index at = strip * kWidth < columns ? strip * kWidth : 0;
    const auto [bias, factors, terms] = load_channels(product, first + at, columns - at);
    starts[strip] = bias;
    if (panel.column_excess) starts[strip] -= read<WideIntegers>(panel.column_excess + at);
    const Scale scale(factors, terms, product.stage.zero_point + lift_of(product.stage));
    unroll<kRows>([&](int row) { scales[row * Strips + strip] = scale; });
  });
  const WideNarrowing narrow(product.stage);
  const u64 present = ~u64{0} >> (64 - columns);
  const Index ahead = first + kRowsAhead * product.out.width.stride;
  const auto write_rows = [&](const auto& excess_of) {
    for (Index top = 0; top < rows; top += kRows) {
      const auto row_of = [&](int at) { return kRows == 1 ? top : min(top + at, rows - 1); };
      WideIntegers sums[4];
      unroll<4>([&](int at) {
        const Index row = row_of(at / Strips), strip = at % Strips;
        sums[at] = read<WideIntegers>(panel.sums + row * IntegerTile::kColumns + strip * kWidth) +
                   starts[strip] - excess_of(row);
      });
      const __m512i mixed = narrow(scales, sums);
      const WideIntegers bytes =
          pick(mixed, mixed, WideIntegers{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
      unroll<kRows>([&](int at) {
        Byte* to = panel.out_rows[row_of(at)];
        if (!to) return;
        const Index skipped = at * Strips * kWidth;
        _mm512_mask_storeu_epi8(to + first - skipped, present << skipped, __m512i(bytes));
        __builtin_prefetch(to + ahead);
      });
    }
  };
  if (panel.row_excess) return write_rows([&](Index row) { return panel.row_excess[row]; });
  write_rows([](Index) { return 0; });
}

template <class Scale>
void write_panel(const Product& product, const Block& block, const PanelSums& panel) {
  const Index columns = block.columns - panel.column;
  if (columns <= kWidth) return write_strips<Scale, 1>(product, block, panel);
  if (columns <= 2 * kWidth) return write_strips<Scale, 2>(product, block, panel);
  write_strips<Scale, 4>(product, block, panel);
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
