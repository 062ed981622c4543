// The general method for integers: both operands packed in cache-sized blocks, and multiplied by a
// tile.
#pragma once

#include "gemm/blocking.h"
#include "gemm/gather.h"
#include "gemm/pack.h"
#include "gemm/panel_writer.h"
#include "gemm/tiles/tile.h"

namespace transom::TRANSOM_ISA::gemm {

template <class Tile>
class Tiled {
  using A = typename Tile::A;
  using B = typename Tile::B;
  using Sum = typename Tile::Sum;
  static constexpr Index kColumns = Tile::kColumns;

  static constexpr Index kMostDepth = most_slab_depth<Tile>();
  // A block that has to pack its own `b` is taller, to share that cost among more rows.
  static constexpr Index kMostRows = 264, kMostColumns = 256;
  static constexpr Index kMostPrepackedRows = 96, kMostPrepackedColumns = 512;

  // Bytes cannot shed their zero points, so their sums hold more than the product: a term per
  // column, which is what the tile gives for a row of real zeros, and a term per row. Wrapping sums
  // lose nothing by carrying that excess to the end.
  static constexpr bool kHasExcess = sizeof(B) == 1;

  struct alignas(kCacheLineBytes) Scratch {
    Sum sums[kMostRows * kMostColumns];
    A a[kMostRows * spread_stride<A>(kMostDepth)];
    B b[kMostColumns * kMostDepth];
    A zeros[kMostDepth];
    Sum column_excess[kMostPrepackedColumns];
    Sum row_excess[kMostRows];
    Byte* out_rows[kMostRows];
  };
  static_assert(kMostPrepackedRows * kMostPrepackedColumns <= kMostRows * kMostColumns);

  // Packed weights are each column's excess, and then the panels of one slab after another.
  static Index bytes_up_to(Index depth, Index columns) {
    return round_up(columns, kColumns) *
           (kSize<Sum> + round_up(depth, Tile::kDepthStep) * kSize<B>);
  }

  static Index packed_bytes(Index depth, Index columns) {
    return round_up(bytes_up_to(depth, columns), kCacheLineBytes);
  }

  static Index panel_offset(const Matrix& b, const Slab& slab, Index column) {
    return bytes_up_to(slab.first, b.columns.size) + column * slab.padded_depth * kSize<B>;
  }

  static bool has_column_excess(const Weights& b) { return zero_of<A>(b.input_encoding) != 0; }

  static bool has_row_excess(const Weights& b) { return zero_of<B>(b.encoding) != 0; }

  // Packs a slab of some columns, and brings `excess` up to date for them.
  static void pack_slab(const Weights& b, const Slab& slab, Index first_column, Index columns,
                        B* panels, Sum* excess, Scratch& scratch) {
    const Matrix part = part_of(b.matrix, slab.first, slab.depth, first_column, columns);
    Packer<Tile>::pack(part, b.encoding, panels);
    if constexpr (kHasExcess) {
      const Index depth = has_column_excess(b) ? slab.padded_depth : 0;
      fill_runs(scratch.zeros, 0, 1, depth, zero_of<A>(b.input_encoding));
      for (Index column = 0; column < columns; column += kColumns) {
        const B* panel = panels + column * slab.padded_depth;
        multiply<Tile>({scratch.zeros, 0, 1, panel, depth, excess + column, slab.first > 0});
      }
    }
  }

  static void pack(const Weights& b, Index first_column, Byte* packed, Byte* memory) {
    const Index columns = min(kPackedColumns, b.matrix.columns.size - first_column);
    for_each_slab<kMostDepth, Tile::kDepthStep>(b.matrix.depth.size, [&](const Slab& slab) {
      pack_slab(b, slab, first_column, columns,
                reinterpret_cast<B*>(packed + panel_offset(b.matrix, slab, first_column)),
                reinterpret_cast<Sum*>(packed) + first_column, *reinterpret_cast<Scratch*>(memory));
    });
  }

  static void add_row_excess(const Weights& b, const Slab& slab, const A* a, Index rows,
                             Index a_stride, Scratch& scratch) {
    if (slab.first == 0) fill_runs<Sum>(scratch.row_excess, 0, 1, rows, 0);
    if (!has_row_excess(b)) return;
    const Index depth = slab.padded_depth;
    for (Index row = 0; row < rows; ++row) {
      const s32 sum = Tile::row_sum(a + row * a_stride, depth);
      scratch.row_excess[row] +=
          (sum - depth * zero_of<A>(b.input_encoding)) * zero_of<B>(b.encoding);
    }
  }

  static void remove_excess(Sum* sums, Index rows, const Sum* of_rows, const Sum* of_columns) {
    using Vector = typename Tile::Vector;
    constexpr int kVectors = kVectorsPerRow<Tile>;
    Vector columns[kVectors];
    unroll<kVectors>(
        [&](int at) { columns[at] = reinterpret_cast<const Vector*>(of_columns)[at]; });
    auto* to = reinterpret_cast<Vector*>(sums);
    for (Index row = 0; row < rows; ++row, to += kVectors) {
      const Sum excess = of_rows[row];
      unroll<kVectors>([&](int at) { to[at] -= columns[at] + excess; });
    }
  }

  // Does one or more panels of the columns that remain, and says how wide they were.
  template <int Panels = 4>
  TRANSOM_INLINE static Index multiply_panels(const PanelProduct<Tile>& job, Index remaining) {
    if constexpr (Panels == 1) {
      multiply_up_to<Tile>(job, remaining);
      return kColumns;
    } else {
      if constexpr (Panels <= Tile::kRows) {
        if (job.rows * Panels <= Tile::kRows && remaining > (Panels - 1) * kColumns) {
          multiply_side_by_side<Tile, Panels>(job);
          return Panels * kColumns;
        }
      }
      return multiply_panels<Panels / 2>(job, remaining);
    }
  }

  // Whether the input is one dense matrix of the very rows that gathering would make.
  static bool needs_no_gathering(const Product& product, const Slab& slab) {
    const Image &x = product.x, &out = product.out;
    const auto is_plain = [](const Taps& taps, const Axis& axis, const Axis& of_out, Index stride) {
      return taps.count == 1 && taps.stride == 1 && taps.padding == 0 && axis.size == of_out.size &&
             (axis.size == 1 || axis.stride == stride);
    };
    const Index depth = slab.padded_depth, line = x.width.size * depth;
    return sizeof(A) == 1 && product.b.input_encoding.flip == (std::is_signed_v<A> ? 0x80 : 0) &&
           slab.is_whole() && x.channels.size == depth && x.channels.stride == 1 &&
           is_plain(product.horizontal, x.width, out.width, depth) &&
           is_plain(product.vertical, x.height, out.height, line) &&
           (x.batch.size == 1 || x.batch.stride == x.height.size * line);
  }

  static void run(const Product& product, const Block& block, Byte* memory) {
    Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
    const Weights& b = product.b;
    locate_rows(product.out, block, scratch.out_rows);
    const PanelWriter write = panel_writer(product, block);
    for_each_slab<kMostDepth, Tile::kDepthStep>(b.matrix.depth.size, [&](const Slab& slab) {
      const A* a = scratch.a;
      Index a_stride = spread_stride<A>(slab.padded_depth);
      if (needs_no_gathering(product, slab)) {
        a_stride = slab.depth;
        a = reinterpret_cast<const A*>(product.x.data) + block.first_row * a_stride;
      } else {
        gather(product, block, slab.first, slab.depth, slab.padded_depth, scratch.a, a_stride);
      }
      if constexpr (kHasExcess) add_row_excess(b, slab, a, block.rows, a_stride, scratch);

      const B* panels = scratch.b;
      const Sum* column_excess = scratch.column_excess;
      if (b.packed) {
        panels =
            reinterpret_cast<const B*>(b.packed + panel_offset(b.matrix, slab, block.first_column));
        column_excess = reinterpret_cast<const Sum*>(b.packed) + block.first_column;
      } else {
        pack_slab(b, slab, block.first_column, block.columns, scratch.b, scratch.column_excess,
                  scratch);
      }

      for (Index column = 0, width; column < block.columns; column += width) {
        // Sums that are finished at once all take the same place, which stays in cache.
        Sum* sums = scratch.sums + (slab.is_whole() ? 0 : column * block.rows);
        const PanelProduct<Tile> job = {
            .a = a,
            .a_stride = a_stride,
            .rows = block.rows,
            .b = panels + column * slab.padded_depth,
            .depth = slab.padded_depth,
            .sums = sums,
            .resume = slab.first > 0,
            .destinations = destinations(product, block, slab, column, scratch.out_rows)};
        width = multiply_panels(job, block.columns - column);
        for (Index at = column; slab.is_last && at < column + width; at += kColumns) {
          if (write) {
            const Sum* row_excess = has_row_excess(b) ? scratch.row_excess : nullptr;
            write(product, block, {at, sums, scratch.out_rows, row_excess, column_excess + at});
          } else {
            if (kHasExcess && (has_column_excess(b) || has_row_excess(b))) {
              remove_excess(sums, block.rows, scratch.row_excess, column_excess + at);
            }
            finish_panel<kColumns>(product, block, at, sums, scratch.out_rows);
          }
          sums += block.rows * kColumns;
        }
      }
    });
  }

  static Cuts cuts(const Product& product) {
    const bool packed = product.b.packed;
    return {.rows = {.length = count_pixels(product.out),
                     .step = Tile::kRows,
                     .most = packed ? kMostPrepackedRows : kMostRows,
                     .overhead = 6},
            .columns = {.length = product.out.channels.size,
                        .step = kColumns,
                        .most = packed ? kMostPrepackedColumns : kMostColumns,
                        .overhead = packed ? 3 : 8}};
  }

 public:
  static constexpr Method kMethod = {
      .itemsize = kSourceSize<A>,
      .scratch_bytes = sizeof(Scratch),
      .cuts = cuts,
      .run = run,
      .packed_bytes = packed_bytes,
      .pack = pack,
  };
};

}  // namespace transom::TRANSOM_ISA::gemm
