// Products of bytes on AMX.
//
// AMX multiplies so fast that finishing a tile's sums takes about as long as making them. So each
// tile's steps take turns with the rows of the tile before it, and the matrix and the vector units
// work at once. One tile's rows stay in the first-level cache while a block's panels pass by from
// the second, and the depth is not cut, so sums leave the registers only once.

#include "gemm/tiles/amx.h"

#include "gemm/blocking.h"
#include "gemm/gather.h"
#include "gemm/pack.h"
#include "gemm/wide_writers.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

using Tile = AmxTile;

constexpr Index kMostDepth = 16384, kMostRows = 1024, kMostColumns = 2048;
// Half of the second-level cache. A block that packs its own panels takes half of that.
constexpr Index kMostPanelBytes = 1 << 20;
// A thread that shares its core's matrix unit runs far slower than one that has it alone. Small
// blocks even that out, where each need not pack `b` for itself.
constexpr Index kMostPrepackedRows = 128;
constexpr int kPrepackedBlocksPerThread = 4;

// As in tiled.h, sums of bytes exceed the product by a term per column and a term per row.
struct alignas(kCacheLineBytes) Scratch {
  s32 sums[Tile::kRows][Tile::kColumns];
  s32 column_excess[kMostColumns];
  s32 row_excess[kMostRows];
  Byte* out_rows[kMostRows];
  u8 a[Tile::kRows * spread_stride<u8>(kMostDepth)];
  s8 b[kMostPanelBytes / 2];
};
static_assert(Tile::kColumns * kMostDepth <= sizeof(Scratch::b));

Index padded(Index depth) { return round_up(depth, Tile::kDepthStep); }

// Packed weights are each column's excess, and then the panels.
Index panel_offset(Index depth, Index columns, Index column) {
  return round_up(columns, AmxPanel::kColumns) * kSize<s32> + column * padded(depth);
}

Index packed_bytes(Index depth, Index columns) {
  if (depth > kMostDepth) return 0;
  return panel_offset(depth, columns, round_up(columns, AmxPanel::kColumns));
}

void pack_columns(const Weights& b, Index first_column, Index columns, s8* panels, s32* excess) {
  const Matrix part = part_of(b.matrix, 0, b.matrix.depth.size, first_column, columns);
  Packer<AmxPanel>::pack(part, b.encoding, panels);
  const WideIntegers zeros = WideIntegers{} + b.input_encoding.zero * 0x01010101;
  for (Index column = 0; column < part.columns.size; column += AmxPanel::kColumns) {
    WideIntegers sums[4] = {};  // several, so that none waits for its last addition
    for (Index at = 0; at < padded(part.depth.size); at += 4 * AmxPanel::kGroup) {
      unroll<4>([&](int turn) {
        sums[turn] = IntegerTile::add_products(sums[turn], zeros, read<WideIntegers>(panels));
        panels += sizeof(WideIntegers);
      });
    }
    store(excess + column, sums[0] + sums[1] + sums[2] + sums[3]);
  }
}

void pack(const Weights& b, Index first_column, Byte* packed, Byte*) {
  const Index offset = panel_offset(b.matrix.depth.size, b.matrix.columns.size, first_column);
  pack_columns(b, first_column, kPackedColumns, reinterpret_cast<s8*>(packed + offset),
               reinterpret_cast<s32*>(packed) + first_column);
}

// Gathers a tile's rows, from `row` of the block on. Their padding is left as it was, since the
// panels' is zero.
void prepare_rows(const Product& product, const Block& block, Index row, Index rows, Index a_stride,
                  Scratch& scratch) {
  const Index depth = product.b.matrix.depth.size;
  gather(product, {block.first_row + row, rows, 0, 0}, 0, depth, depth, scratch.a, a_stride);
  const s32 a_zero = zero_of<u8>(product.b.input_encoding),
            b_zero = zero_of<s8>(product.b.encoding);
  if (b_zero == 0) return fill_runs<s32>(scratch.row_excess + row, 0, 1, rows, 0);
  for (Index at = 0; at < rows; ++at) {
    const s32 sum = IntegerTile::row_sum(scratch.a + at * a_stride, depth);
    scratch.row_excess[row + at] = (sum - depth * a_zero) * b_zero;
  }
}

// Stands in for a writer where none fits: the sums stay in place, for `Product::finish`.
struct NoWriter {
  NoWriter(const Product&, Index, Index) {}
};

// Takes a tile from `Scratch::sums` to the output, a few rows at a time.
template <class Writer>
class Finisher {
 public:
  // `place` counts from the start of the block.
  TRANSOM_INLINE Finisher(const Product& product, const Block& block, const Block& place,
                          Scratch& scratch)
      : product_(product),
        place_{0, place.rows, block.first_column + place.first_column, place.columns},
        writer_(product, place_.first_column, place.columns),
        sums_(scratch.sums),
        out_rows_(scratch.out_rows + place.first_row),
        row_excess_(scratch.row_excess + place.first_row),
        left_excess_(read<WideIntegers>(scratch.column_excess + place.first_column)),
        right_excess_(read<WideIntegers>(scratch.column_excess + place.first_column + kWidth)) {}

  TRANSOM_INLINE void advance(Index rows) {
    for (const Index end = min(row_ + rows, place_.rows); row_ < end; ++row_) {
      auto* sums = reinterpret_cast<WideIntegers*>(sums_[row_]);
      const WideIntegers left = sums[0] - left_excess_ - row_excess_[row_];
      const WideIntegers right = sums[1] - right_excess_ - row_excess_[row_];
      if constexpr (kWrites) {
        writer_.write(left, right, out_rows_[row_]);
      } else {
        sums[0] = left, sums[1] = right;
      }
    }
  }

  TRANSOM_INLINE void complete() {
    advance(Tile::kRows);
    if (kWrites || place_.rows == 0) return;
    finish_panel<Tile::kColumns>(product_, place_, 0, sums_[0], out_rows_);
  }

 private:
  static constexpr bool kWrites = !std::is_same_v<Writer, NoWriter>;

  const Product& product_;
  const Block place_;
  const Writer writer_;
  s32 (*const sums_)[Tile::kColumns];
  Byte* const* const out_rows_;
  const s32* const row_excess_;
  const WideIntegers left_excess_, right_excess_;
  Index row_ = 0;
};

template <class Writer>
[[gnu::noinline]] void multiply_block(const Product& product, const Block& block, const s8* panels,
                                      Scratch& scratch) {
  const Index depth = padded(product.b.matrix.depth.size), a_stride = spread_stride<u8>(depth);
  const Index rows_per_step = divide_up(Tile::kRows * Tile::kDepthStep, max<Index>(depth, 1));
  Block previous = {};
  for (Index row = 0; row < block.rows; row += Tile::kRows) {
    const Index rows = min(Tile::kRows, block.rows - row);
    if (row == 0 || rows < Tile::kRows) Tile::shape_registers(rows);
    prepare_rows(product, block, row, rows, a_stride, scratch);
    for (Index column = 0; column < block.columns; column += Tile::kColumns) {
      const Index columns = min(Tile::kColumns, block.columns - column);
      Tile tile(scratch.a, a_stride, rows, panels + column * depth, depth, columns);
      Finisher<Writer> finisher(product, block, previous, scratch);
      for (Index at = 0; at < depth; at += Tile::kDepthStep) {
        tile.step();
        finisher.advance(rows_per_step);
      }
      finisher.complete();
      tile.store(scratch.sums);
      previous = {row, rows, column, columns};
    }
  }
  amx::release();
  Finisher<Writer>(product, block, previous, scratch).complete();
}

void run(const Product& product, const Block& block, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const Weights& b = product.b;
  const s8* panels = scratch.b;
  if (b.packed) {
    panels = reinterpret_cast<const s8*>(
        b.packed + panel_offset(b.matrix.depth.size, b.matrix.columns.size, block.first_column));
    __builtin_memcpy(scratch.column_excess, b.packed + block.first_column * kSize<s32>,
                     block.columns * sizeof(s32));
  } else {
    pack_columns(b, block.first_column, block.columns, scratch.b, scratch.column_excess);
  }
  locate_rows(product.out, block, scratch.out_rows);

  if (product.stage.type == Type::S32 && product.out.channels.stride == kSize<s32> &&
      !product.bias) {
    multiply_block<SumWriter>(product, block, panels, scratch);
  } else if (has_ordinary_bytes(product, block)) {
    for (Index at = 0; at < block.columns; at += kWidth) {
      const WideIntegers bias =
          load_channels(product, block.first_column + at, block.columns - at).bias;
      store(scratch.column_excess + at, read<WideIntegers>(scratch.column_excess + at) - bias);
    }
    with_wide_scale(product.stage, [&]<class Scale>() {
      multiply_block<ByteWriter<Scale>>(product, block, panels, scratch);
    });
  } else {
    multiply_block<NoWriter>(product, block, panels, scratch);
  }
}

bool accepts(const Product& product) { return product.b.matrix.depth.size <= kMostDepth; }

Cuts cuts(const Product& product) {
  const bool packed = product.b.packed;
  const Index bytes = packed ? kMostPanelBytes : sizeof(Scratch::b);
  const Index fitting = bytes / max<Index>(padded(product.b.matrix.depth.size), 1);
  return {.rows = {.length = count_pixels(product.out),
                   .step = Tile::kRows,
                   .most = packed ? kMostPrepackedRows : kMostRows,
                   .overhead = 48},
          .columns = {.length = product.out.channels.size,
                      .step = Tile::kColumns,
                      .most = min(fitting, kMostColumns),
                      .overhead = packed ? 48 : 256},
          .blocks_per_thread = packed ? kPrepackedBlocksPerThread : 1};
}

}  // namespace

constexpr Method kAmxTiles = {
    .itemsize = 1,
    .scratch_bytes = sizeof(Scratch),
    .accepts = accepts,
    .cuts = cuts,
    .run = run,
    .packed_bytes = packed_bytes,
    .pack = pack,
};

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("amx_tiles", kAmxTiles));
}  // namespace transom::TRANSOM_ISA
